# LOG_DIR=/var/log/nginx GRAFANA_PASSWORD=... docker compose -f docker/compose.yaml up --build
name: streamrare

services:
  streamrare:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command: [watch, --config, /etc/streamrare/streamrare.toml]
    # Part of an alert's identity in Alertmanager, so it must outlive the container.
    hostname: streamrare
    environment:
      STREAMRARE_ALERTMANAGER_URL: http://alertmanager:9093
      # For log times that state no zone.
      TZ: ${TZ:-UTC}
    # The group that may read the logs: 4 is adm on Debian and Ubuntu.
    group_add: ["${LOG_GROUP:-4}"]
    volumes:
      # The folder and not the file, or the container would never see a rotation.
      - ${LOG_DIR:?set it to the folder that holds access.log}:/logs:ro
      - ./streamrare.toml:/etc/streamrare/streamrare.toml:ro
      - streamrare:/data
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 1m
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.15.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../configs/prometheus/health.yml:/etc/prometheus/health.yml:ro
      - prometheus:/prometheus
    restart: unless-stopped

  alertmanager:
    image: prom/alertmanager:v0.34.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager
    restart: unless-stopped

  grafana:
    image: grafana/grafana:13.2.4
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for Grafana}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/streamrare.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana-datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ./grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/streamrare.yml:ro
      - ../configs/grafana:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped

volumes:
  streamrare:
  prometheus:
  alertmanager:
  grafana:
