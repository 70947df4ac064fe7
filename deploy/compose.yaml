# Put the two secrets in a file named .env beside this one, and run `docker compose up -d`.
services:
  mddbd:
    build: ..
    image: mddbd
    restart: unless-stopped
    environment:
      MDDB_PRODUCTION: "true"
      MDDB_AUTH_ENABLED: "true"
      MDDB_AUTH_JWT_SECRET: "${MDDB_AUTH_JWT_SECRET:?make one with openssl rand -hex 32}"
      MDDB_AUTH_ADMIN_PASSWORD: "${MDDB_AUTH_ADMIN_PASSWORD:?choose one for the first admin}"
      MDDB_RATE_LIMIT_ENABLED: "true"
      MDDB_RATE_LIMIT_BY: user
      MDDB_RATE_LIMIT_REQUESTS: "6000"
      MDDB_MCP_RATE_LIMIT_ENABLED: "true"
      MDDB_MCP_RATE_LIMIT_BY: api_key
      MDDB_MCP_RATE_LIMIT_REQUESTS: "6000"
      # The ports are published on loopback, for a TLS-terminating proxy. To expose them,
      # mount a certificate, and set MDDB_TLS_ENABLED, MDDB_TLS_CERT and MDDB_TLS_KEY instead.
      MDDB_TLS_INSECURE_OK: "true"
    ports:
      - "127.0.0.1:8080:8080"
      - "127.0.0.1:9000:9000"
    volumes:
      - data:/data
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

volumes:
  data:
