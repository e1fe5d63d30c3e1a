# A gateway with TLS, on one RabbitMQ node. No test runs this file. See docs/gateway.md.
#
# Put keys.yaml, cert.pem and key.pem in ./secrets, then:
#   RELBUS_USER=$(id -u) RABBITMQ_PASSWORD=... docker compose up --build
# The password goes into a URL, so keep it to letters and digits.
services:
  rabbitmq:
    image: rabbitmq:4.2.5-management
    hostname: rabbitmq # The node's data is stored under its name.
    restart: unless-stopped
    environment:
      RABBITMQ_DEFAULT_USER: relbus
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:?}
    volumes:
      - rabbitmq:/var/lib/rabbitmq
    healthcheck:
      test: [CMD, gosu, rabbitmq, rabbitmq-diagnostics, -q, check_port_connectivity]
      interval: 5s
      timeout: 15s
      retries: 24

  gateway:
    build: .
    restart: unless-stopped
    user: ${RELBUS_USER:?} # The owner of the secrets, who alone may read them.
    read_only: true
    depends_on:
      rabbitmq: { condition: service_healthy }
    environment:
      RELBUS_URL: amqp://relbus:${RABBITMQ_PASSWORD:?}@rabbitmq/
    command: serve --json --listen :5671 --keys /secrets/keys.yaml --tls-cert /secrets/cert.pem --tls-key /secrets/key.pem
    volumes:
      - ./secrets:/secrets:ro
    ports:
      - "5671:5671" # AMQP
      - "443:5671" # Admin calls and WebSockets
    stop_grace_period: 30s # Longer than the drain.

volumes:
  rabbitmq:
