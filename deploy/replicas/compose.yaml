# Two replicas on PostgreSQL, behind HAProxy. Put the three secrets in a file named .env beside this
# one, and run `docker compose up -d`. docs/replication.md explains the rest.
x-replica: &replica
  build:
    context: ../..
    args:
      EXTRAS: postgres
  image: mddbd-postgres
  restart: unless-stopped
  depends_on:
    postgres:
      condition: service_healthy
  environment:
    MDDB_DATABASE_URL: postgresql://mddbd@postgres/mddbd
    PGPASSWORD: "${POSTGRES_PASSWORD:?make one with openssl rand -hex 32}"
    MDDB_PRODUCTION: "true"
    MDDB_AUTH_ENABLED: "true"
    MDDB_AUTH_JWT_SECRET: "${MDDB_AUTH_JWT_SECRET:?make one with openssl rand -hex 32}"
    MDDB_AUTH_ADMIN_PASSWORD: "${MDDB_AUTH_ADMIN_PASSWORD:?choose one for the first admin}"
    MDDB_MCP_MIRROR_COLLECTION: "true"
    # Rate limits are counted per replica.
    MDDB_RATE_LIMIT_ENABLED: "true"
    MDDB_RATE_LIMIT_BY: user
    MDDB_RATE_LIMIT_REQUESTS: "6000"
    MDDB_MCP_RATE_LIMIT_ENABLED: "true"
    MDDB_MCP_RATE_LIMIT_BY: api_key
    MDDB_MCP_RATE_LIMIT_REQUESTS: "6000"
    MDDB_TRUSTED_PROXIES: &proxy-address 172.29.80.2
    # Clients on this host all reach the published ports from the network's gateway.
    MDDB_SSE_MAX_PER_IP: "1000"
    # The ports are published on loopback. To expose them, give HAProxy a certificate.
    MDDB_TLS_INSECURE_OK: "true"
  read_only: true
  tmpfs:
    - /tmp
  cap_drop:
    - ALL
  security_opt:
    - no-new-privileges:true
  ulimits:
    nofile: 65536
  stop_grace_period: 30s
  logging:
    driver: local

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: mddbd
      POSTGRES_PASSWORD: "${POSTGRES_PASSWORD:?}"
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username mddbd
      interval: 2s
      retries: 30
    volumes:
      - postgres:/var/lib/postgresql/data

  replica-1:
    <<: *replica
    volumes:
      - index-1:/data
      - backups:/data/backups

  replica-2:
    <<: *replica
    volumes:
      - index-2:/data
      - backups:/data/backups

  proxy:
    image: haproxy:lts
    restart: unless-stopped
    depends_on:
      - replica-1
      - replica-2
    environment:
      REST: ":8080"
      MCP: ":9000"
      REST_1: replica-1:8080
      MCP_1: replica-1:9000
      REST_2: replica-2:8080
      MCP_2: replica-2:9000
    ports:
      - "127.0.0.1:8080:8080"
      - "127.0.0.1:9000:9000"
    networks:
      default:
        ipv4_address: *proxy-address
    volumes:
      - ./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro

# The proxy has a fixed address, outside the range of the others, so that only it is trusted.
networks:
  default:
    ipam:
      config:
        - subnet: 172.29.80.0/24
          ip_range: 172.29.80.128/25

volumes:
  postgres:
  index-1:
  index-2:
  backups:
