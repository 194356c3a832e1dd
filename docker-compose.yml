# See docs/deployment.md.
name: berth

x-berth: &berth
  build: .
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 1m
  depends_on:
    namespace: {condition: service_completed_successfully}
  environment:
    TEMPORAL_ADDRESS: temporal:7233
  healthcheck:
    test: [CMD, wget, -qO-, "http://127.0.0.1:9300/readyz"]
    interval: 10s

x-temporal-tools: &temporal-tools
  image: temporalio/admin-tools:1.32.4
  restart: on-failure

services:
  postgres:
    image: &postgres-image postgres:17.6-alpine
    restart: unless-stopped
    # The image needs a password to create its database. Nobody learns this one, and the service "password" replaces it.
    entrypoint: [sh, -ec, "POSTGRES_PASSWORD=$$(head -c 24 /dev/urandom | base64) exec docker-entrypoint.sh postgres"]
    environment:
      POSTGRES_USER: temporal
    volumes: ["postgres:/var/lib/postgresql/data", "postgres-socket:/var/run/postgresql"]
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, temporal]
      interval: 2s
      retries: 60

  password:
    image: *postgres-image
    restart: on-failure
    entrypoint: [sh, /deploy/password.sh]
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      PASSWORD_FILE: /secrets/postgres-password
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
    volumes: ["./deploy/postgres:/deploy:ro", "postgres-socket:/var/run/postgresql", "secrets:/secrets"]
    network_mode: none

  schema:
    <<: *temporal-tools
    entrypoint: [sh, -ec, "SQL_PASSWORD=$$(cat /secrets/postgres-password) exec sh /deploy/schema.sh"]
    depends_on:
      password: {condition: service_completed_successfully}
    environment:
      SQL_PLUGIN: postgres12
      SQL_HOST: postgres
      SQL_PORT: "5432"
      SQL_USER: temporal
    volumes: ["./deploy/temporal:/deploy:ro", "secrets:/secrets:ro"]
    networks: [database]

  temporal:
    image: temporalio/server:1.32.4
    restart: unless-stopped
    entrypoint: [sh, -ec, "POSTGRES_PWD=$$(cat /secrets/postgres-password) exec /etc/temporal/entrypoint.sh"]
    depends_on:
      schema: {condition: service_completed_successfully}
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /deploy/dynamic.yaml
    volumes: ["./deploy/temporal:/deploy:ro", "secrets:/secrets:ro"]
    networks: [default, database]
    ports: ["127.0.0.1:7233:7233"]
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
      interval: 2s
      retries: 60

  namespace:
    <<: *temporal-tools
    entrypoint: [sh, /deploy/namespace.sh]
    depends_on:
      temporal: {condition: service_healthy}
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    volumes: ["./deploy/temporal:/deploy:ro"]

  ui:
    image: temporalio/ui:2.56.4
    restart: unless-stopped
    depends_on:
      temporal: {condition: service_healthy}
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_NOTIFY_ON_NEW_VERSION: "false"
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "8080"]
      interval: 10s

  ui-proxy:
    image: nginx:1.31.1-alpine
    restart: unless-stopped
    depends_on:
      ui: {condition: service_started}
    volumes: ["./deploy/ui:/etc/nginx/conf.d:ro"]
    ports: ["127.0.0.1:8233:8233"]
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "8233"]
      interval: 10s

  worker:
    <<: *berth
    command: [worker, "--http=:9300"]
    env_file: [{path: deploy/clouds.env, required: false}]
    # berth.yaml and the files that it names.
    volumes: ["./deploy/worker:/etc/berth:ro"]
    working_dir: /etc/berth
    ports: ["127.0.0.1:9300:9300"]

  grpc:
    <<: *berth
    command: [serve, "--listen=:7300", "--http=:9300", --own-credentials=/var/lib/berth/grpc, --own-hosts=grpc]
    volumes: ["grpc:/var/lib/berth"]
    ports: ["127.0.0.1:7300:7300"]

  sim:
    <<: *berth
    profiles: [sim]
    command: [worker, --sim, "--http=:9300"]
    tmpfs: [/tmp]
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      BERTH_TASK_QUEUE: berth-sim

networks:
  # Only Temporal and its schema tool can reach PostgreSQL.
  database: {internal: true}

volumes:
  postgres:
  postgres-socket:
  secrets:
  grpc:
