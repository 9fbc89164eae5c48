# Three nodes for development, without encryption or authentication.
# Clients on the host use localhost:29092, and other containers ringmill-1:9092.
name: ringmill

x-node: &node
  build:
    context: ../..
    dockerfile: packaging/container/Dockerfile
  security_opt:
    - seccomp=seccomp.json
    - no-new-privileges:true
  cap_drop: [ALL]
  read_only: true
  ulimits:
    memlock: 8388608
  cpus: 2
  mem_limit: 1g
  stop_grace_period: 1m
  healthcheck:
    test: [CMD, ringmill, topic, list]
    interval: 5s
    retries: 12

x-environment: &environment
  KAFKA_PROCESS_ROLES: broker,controller
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@ringmill-1:9093,2@ringmill-2:9093,3@ringmill-3:9093
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT

services:
  ringmill-1:
    <<: *node
    ports: ["127.0.0.1:29092:29092"]
    volumes: ["data-1:/var/lib/kafka/data"]
    environment:
      <<: *environment
      KAFKA_NODE_ID: 1
      KAFKA_LISTENERS: INTERNAL://ringmill-1:9092,CONTROLLER://ringmill-1:9093,HOST://:29092
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://ringmill-1:9092,HOST://localhost:29092
      RINGMILL_BOOTSTRAP: ringmill-1
  ringmill-2:
    <<: *node
    ports: ["127.0.0.1:39092:39092"]
    volumes: ["data-2:/var/lib/kafka/data"]
    environment:
      <<: *environment
      KAFKA_NODE_ID: 2
      KAFKA_LISTENERS: INTERNAL://ringmill-2:9092,CONTROLLER://ringmill-2:9093,HOST://:39092
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://ringmill-2:9092,HOST://localhost:39092
      RINGMILL_BOOTSTRAP: ringmill-2
  ringmill-3:
    <<: *node
    ports: ["127.0.0.1:49092:49092"]
    volumes: ["data-3:/var/lib/kafka/data"]
    environment:
      <<: *environment
      KAFKA_NODE_ID: 3
      KAFKA_LISTENERS: INTERNAL://ringmill-3:9092,CONTROLLER://ringmill-3:9093,HOST://:49092
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://ringmill-3:9092,HOST://localhost:49092
      RINGMILL_BOOTSTRAP: ringmill-3

volumes:
  data-1:
  data-2:
  data-3:
