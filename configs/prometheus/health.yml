# What streamrare cannot tell you itself. The scrape job must be named streamrare.
groups:
  - name: streamrare-health
    rules:
      - alert: StreamrareDown
        expr: up{job="streamrare"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "streamrare on {{ $labels.instance }} does not answer, so nothing is being watched."

      # Catching up after a stop is normal, so a lag counts only while it is not shrinking.
      - alert: StreamrareFallingBehind
        expr: streamrare_lag_seconds > 600 and delta(streamrare_lag_seconds[10m]) >= 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "streamrare is {{ $value | humanizeDuration }} behind its input and not catching up."

      # A failed attempt is retried within a minute, so only failures that go on for longer count.
      - alert: StreamrareCannotNotify
        expr: increase(streamrare_failed_deliveries_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "streamrare has been failing to deliver alerts. Its log names the receiver and the cause."

      - alert: StreamrareDroppedNotification
        expr: increase(streamrare_dropped_notifications_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "streamrare has given up a notification. The alert is in its series, and the cause in its log."

      - alert: StreamrareAtMemoryCap
        expr: min without (group) (streamrare_sampling_rate) < 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.monitor }} keeps only {{ $value | humanizePercentage }} of its values. Raise --max-memory for tighter estimates."
