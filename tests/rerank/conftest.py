import pytest


@pytest.fixture
def small_shop(empty_shop):
    empty_shop.update_items(
        [
            {"item": "boot", "category": "shoes", "brand": "a", "color": "red", "price": 50, "list_price": 100},
            {"item": "sneaker", "category": "shoes", "brand": "b", "color": "blue", "price": 90, "list_price": 100},
            {"item": "sandal", "category": "shoes", "brand": "a", "color": "green", "price": 70, "list_price": 70},
            {"item": "belt", "category": "belts", "brand": "c", "color": "black", "price": 20, "list_price": 20},
            {"item": "scarf", "category": "scarves", "brand": "d", "color": "white", "price": 20, "list_price": 28},
        ]
    )
    return empty_shop


@pytest.fixture(scope="module")
def returning_user(simulation):
    user = simulation.events["user"].drop_nulls().mode().min()
    return {"user": user, "time": simulation.events.filter(user=user)["time"].max()}
