"""Sources and sinks: outside tables and streams, webhooks, MQTT rows and Home Assistant."""
