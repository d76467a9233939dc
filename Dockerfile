FROM python:3.11-slim

# LightGBM needs OpenMP's runtime.
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY reshelf /source/reshelf
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[redis]" && rm -r /source

RUN useradd --create-home reshelf && install --directory --owner reshelf /shop
USER reshelf
ENV NUMBA_CACHE_DIR=/home/reshelf/kernels
VOLUME /shop
EXPOSE 8000

ENTRYPOINT ["reshelf"]
CMD ["serve", "/shop", "--host", "0.0.0.0"]
