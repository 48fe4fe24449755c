"""Publishes events to an MQTT broker, and reads them back."""
