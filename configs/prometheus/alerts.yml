# Raises streamrare's own alerts through Prometheus. Leave this file out if you use
# `--notify alertmanager`, which sends the same alerts.
groups:
  - name: streamrare-alerts
    rules:
      - alert: StreamrareAlert
        expr: streamrare_alert_firing == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.rule }} is firing in {{ $labels.monitor }}{{ with $labels.group }} [{{ . }}]{{ end }}."
          description: >-
            {{ with printf "streamrare_alert_info{instance=%q,output=%q,monitor=%q,group=%q,rule=%q}"
            $labels.instance $labels.output $labels.monitor $labels.group $labels.rule | query -}}
            {{ first . | label "message" }} {{ first . | label "explanation" }}{{ end }}
