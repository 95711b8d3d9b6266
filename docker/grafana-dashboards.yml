apiVersion: 1
providers:
  - name: streamrare
    type: file
    options:
      path: /etc/grafana/dashboards
