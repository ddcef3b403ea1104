# docs/clusters.md says how to start this, and what goes into .env.
name: scenebox

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: scenebox
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?Put S3_SECRET into docker/.env}

x-scenebox: &scenebox
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  restart: unless-stopped
  environment:
    AWS_EC2_METADATA_DISABLED: "true"
    CELERY_BROKER_URL: redis://redis:6379/0
    DATABASE_URL: postgres://scenebox:${POSTGRES_PASSWORD:?Put POSTGRES_PASSWORD into docker/.env}@postgres/scenebox
    SCENEBOX_ALLOWED_HOSTS: ${SCENEBOX_ALLOWED_HOSTS:-localhost},127.0.0.1,web
    SCENEBOX_BEHIND_HTTPS: ${SCENEBOX_BEHIND_HTTPS:-}
    SCENEBOX_OIDC_ADMIN_GROUPS: ${SCENEBOX_OIDC_ADMIN_GROUPS:-}
    SCENEBOX_OIDC_ALLOWED_GROUPS: ${SCENEBOX_OIDC_ALLOWED_GROUPS:-}
    SCENEBOX_OIDC_CLIENT_ID: ${SCENEBOX_OIDC_CLIENT_ID:-}
    SCENEBOX_OIDC_CLIENT_SECRET: ${SCENEBOX_OIDC_CLIENT_SECRET:-}
    SCENEBOX_OIDC_GROUPS_CLAIM: ${SCENEBOX_OIDC_GROUPS_CLAIM:-}
    SCENEBOX_OIDC_ISSUER: ${SCENEBOX_OIDC_ISSUER:-}
    SCENEBOX_OIDC_NAME: ${SCENEBOX_OIDC_NAME:-}
    SCENEBOX_OIDC_SCOPES: ${SCENEBOX_OIDC_SCOPES:-}
    SCENEBOX_SECRET_KEY: ${SCENEBOX_SECRET_KEY:?Put SCENEBOX_SECRET_KEY into docker/.env}
    # Not as AWS_*, with which every project's administrator could read this server, and none could reach AWS.
    SCENEBOX_STORE: s3://scenebox/store
    SCENEBOX_STORE_ENDPOINT: http://s3:8333
    SCENEBOX_STORE_KEY_ID: scenebox
    SCENEBOX_STORE_PUBLIC_ENDPOINT: ${SCENEBOX_STORE_PUBLIC_ENDPOINT:-http://127.0.0.1:8333}
    SCENEBOX_STORE_SECRET: ${S3_SECRET:?Put S3_SECRET into docker/.env}
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}
    bucket: {condition: service_completed_successfully}

services:
  web:
    <<: *scenebox
    command: [web, --host, 0.0.0.0]
    ports: ["${LISTEN_ON:-127.0.0.1}:8000:8000"]
    volumes: ["web:/data"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 10s
      start_period: 2m

  worker:
    <<: *scenebox
    command: [worker]
    deploy: {replicas: 2}
    stop_grace_period: 1m

  bucket:
    <<: *scenebox
    restart: "no"
    environment: *s3-keys
    entrypoint:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3", endpoint_url="http://s3:8333")
        if "scenebox" not in [bucket["Name"] for bucket in s3.list_buckets().get("Buckets", [])]:
            s3.create_bucket(Bucket="scenebox")
    depends_on:
      s3: {condition: service_healthy}

  postgres:
    image: postgres:18
    restart: unless-stopped
    command: [-c, max_connections=300, -c, shared_buffers=1GB, -c, work_mem=32MB, -c, max_wal_size=4GB, -c, jit=off]
    shm_size: 1gb
    environment:
      POSTGRES_USER: scenebox
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      # By TCP, which is off while the image is still making the database.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, scenebox]
      interval: 3s
      start_period: 1m

  redis:
    image: redis:8
    restart: unless-stopped
    # Messages only wake workers, so nothing here needs keeping.
    command: [redis-server, --save, "", --protected-mode, "no"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 3s

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command:
      [server, -dir=/data, -ip=127.0.0.1, -ip.bind=127.0.0.1, -master.telemetry=false, -master.volumeSizeLimitMB=1024,
       -volume.max=0, -filer, -s3, -s3.ip.bind=0.0.0.0, -s3.port.iceberg=0]
    environment: *s3-keys
    ports: ["${LISTEN_ON:-127.0.0.1}:8333:8333"]
    volumes: ["s3:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 3s
      start_period: 1m

volumes:
  postgres:
  s3:
  web:
