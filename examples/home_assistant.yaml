# Two Home Assistant automations for a room that streamseg listens to. Add them to automations.yaml, and run:
#
#   streamseg enroll Ada mic
#   read -rs STREAMSEG_MQTT_PASSWORD && export STREAMSEG_MQTT_PASSWORD
#   streamseg run mic --name kitchen --mqtt mqtt://USER@homeassistant.local --home-assistant > /dev/null
#
# The sensors appear by themselves. The media player and the scene stand for your own.
# A recording of Ada gets her name too, so never let a name open a lock.

- id: kitchen_quiet_music
  alias: Turn the music down while people talk in the kitchen
  mode: queued
  triggers:
    - trigger: state
      id: talk
      entity_id: binary_sensor.kitchen_someone_is_speaking
      to: "on"
    # The sensor goes off in every pause, so wait for a long one.
    - trigger: state
      id: quiet
      entity_id: binary_sensor.kitchen_someone_is_speaking
      to: ["off", "unavailable"]
      for: { seconds: 15 }
  actions:
    - action: media_player.volume_set
      target: { entity_id: media_player.kitchen }
      data:
        volume_level: "{{ 0.15 if trigger.id == 'talk' else 0.4 }}"

- id: kitchen_ada
  alias: Set Ada's lights when she speaks in the kitchen, whatever the television says
  triggers:
    - trigger: state
      entity_id: sensor.kitchen_last_known_speaker
      to: Ada
  actions:
    - action: scene.turn_on
      target: { entity_id: scene.kitchen_ada }
