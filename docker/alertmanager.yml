route:
  receiver: on-call
  group_by: [alertname, monitor]

receivers:
  # As it stands, alerts only show on Alertmanager's page. Add your pager or chat here.
  - name: on-call
