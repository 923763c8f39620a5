timezone: UTC
cameras:
  door:
    source: rtsp://127.0.0.1:1/door
    model: people
    lines: {middle: [80, 0, 80, 96]}
    rules:
      crossed: {when: crossing, line: middle}
send:
  - webhook: http://127.0.0.1:1/events
