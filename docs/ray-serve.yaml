# streamseg on Ray Serve: serve deploy docs/ray-serve.yaml. See how-to/ray.md.
http_options:
  host: 127.0.0.1 # for any other address, set STREAMSEG_TOKEN before `ray start`
  port: 8765

applications:
  - name: streamseg
    route_prefix: /
    import_path: streamseg.apps.ray.deployment:build
    args:
      device: auto # cuda, if the head node has no GPU of its own
      min_replicas: 1
      max_replicas: 8
      # gpus: 0.25
      # target_streams: 25
      # mqtt: mqtt://broker.local
