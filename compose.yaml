# Reshelf in front of OpenSearch, with a simulated shop:
#
#   RESHELF_API_KEY=choose-a-key docker compose up
#   curl -H 'Authorization: ApiKey choose-a-key' -H 'X-Reshelf-User: ada' 'localhost:8000/products/_search?q=boots'

x-reshelf: &reshelf
  build: .
  user: root # The volume starts out as root's.
  working_dir: /data
  volumes: [shop:/data]
  environment:
    RESHELF_API_KEY: ${RESHELF_API_KEY:?choose an API key}
    RESHELF_SEARCH_URL: http://opensearch:9200

services:
  # It has no login, so its port is not published.
  opensearch:
    image: opensearchproject/opensearch:2.19.1
    environment:
      discovery.type: single-node
      DISABLE_SECURITY_PLUGIN: "true"
      DISABLE_INSTALL_DEMO_CONFIG: "true"
      OPENSEARCH_JAVA_OPTS: -Xms512m -Xmx512m
    healthcheck:
      test: curl -fs 'localhost:9200/_cluster/health?wait_for_status=yellow'
      interval: 3s
      retries: 60

  setup:
    <<: *reshelf
    entrypoint: [sh, -ec]
    command:
      - |
        if [ ! -d shop ]; then
          reshelf simulate simulated --events 30000 --end now
          reshelf import shop simulated/events.parquet --items simulated/items.parquet
          reshelf train shop
        fi
        reshelf index shop
    depends_on:
      opensearch: { condition: service_healthy }

  reshelf:
    <<: *reshelf
    command: [serve, shop, --host, 0.0.0.0]
    ports: ["127.0.0.1:8000:8000"]
    depends_on:
      setup: { condition: service_completed_successfully }

volumes:
  shop:
