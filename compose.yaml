# The server and an MQTT broker, both published on this machine's loopback alone. See docs/how-to/server.md.
name: streamseg

services:
  streamseg:
    build:
      context: .
      target: cpu
    depends_on:
      broker:
        condition: service_healthy
    environment:
      STREAMSEG_TOKEN: ${STREAMSEG_TOKEN:?set it to a secret, such as the output of openssl rand -hex 32}
      STREAMSEG_MQTT: mqtt://broker
      STREAMSEG_NODE: streamseg
    volumes:
      - data:/data
    ports:
      - "127.0.0.1:8765:8765"
    restart: unless-stopped
    stop_grace_period: 30s

  broker:
    image: eclipse-mosquitto:2.0
    command: ["mosquitto", "-c", "/mosquitto-no-auth.conf"]
    ports:
      - "127.0.0.1:1883:1883"
    healthcheck:
      test: ["CMD", "mosquitto_pub", "-t", "healthcheck", "-n"]
      interval: 10s
    restart: unless-stopped

volumes:
  data:
