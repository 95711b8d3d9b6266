global:
  scrape_interval: 15s

rule_files: [health.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: streamrare
    static_configs:
      - targets: ["streamrare:9464"]
