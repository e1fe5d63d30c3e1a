# Alert rules for the metrics of "relbus metrics" and "relbus serve --metrics-listen". See docs/metrics.md.
groups:
  - name: relbus-monitoring
    rules:
      - alert: RelbusBrokerDown
        expr: relbus_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "relbus cannot list the broker's entities, so no other alert on them can fire. Run: relbus doctor"

      - alert: RelbusMetricsMissing
        expr: absent(relbus_up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus gets no metrics from relbus. Check its process and the scrape's target."

      - alert: RelbusCountUnknown
        expr: |
          relbus_entity_info{kind!="topic"}
            unless ignoring (status, forward_to)
          (relbus_entity_active_messages and relbus_entity_dead_messages and relbus_entity_consumers)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The broker does not give every count of {{ $labels.entity }}, so alerts on them cannot fire. Run: relbus doctor"

  - name: relbus-entities
    rules:
      - alert: RelbusBacklog
        expr: relbus_entity_active_messages >= 50
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.entity }} has {{ $value }} messages waiting."

      - alert: RelbusBacklog
        expr: relbus_entity_active_messages >= 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.entity }} has {{ $value }} messages waiting."

      - alert: RelbusBacklog
        expr: relbus_entity_active_messages >= 10000
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.entity }} has {{ $value }} messages waiting."

      - alert: RelbusNoConsumer
        expr: |
          relbus_entity_active_messages > 0 and relbus_entity_consumers == 0
            unless ignoring (status, forward_to) relbus_entity_info{forward_to!=""}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.entity }} has messages and no consumer."

      - alert: RelbusOrphanedSubscription
        expr: |
          relbus_entity_consumers{kind="subscription"} == 0
            unless ignoring (status, forward_to) relbus_entity_info{forward_to!=""}
        for: 6h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.entity }} has had no consumer for 6 hours. If nobody needs it, run: relbus prune"

      # A gauge's "resets" are the times that it has fallen.
      - alert: RelbusMessagesHeld
        expr: |
          relbus_entity_locked_messages > 0
            and resets(relbus_entity_locked_messages[10m]) == 0
            and resets(relbus_entity_active_messages[10m]) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A consumer may be sitting on {{ $value }} messages of {{ $labels.entity }}. To find its connection, run: relbus doctor"

      - alert: RelbusOldMessage
        expr: relbus_entity_oldest_message_age_seconds > 30 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The oldest message of {{ $labels.entity }} has waited for {{ $value | humanizeDuration }}."

      - alert: RelbusNewDeadLetters
        expr: relbus_entity_dead_messages > min_over_time(relbus_entity_dead_messages[1h])
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.entity }} has new dead letters, and {{ $value }} in all. To see why, run: relbus dlq list"

      - alert: RelbusDeadLetters
        expr: relbus_entity_dead_messages > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.entity }} has {{ $value }} dead letters. To send them again, run: relbus dlq redrive"

      - alert: RelbusEntityBroken
        expr: relbus_entity_broken == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.entity }} lacks an exchange or a binding, or has a queue that is down. Run: relbus verify"

      # Where policies expire idle queues, this is normal.
      - alert: RelbusEntityHalfPresent
        expr: relbus_entity_half_present == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.entity }} has lost a queue. Run: relbus verify --repair, or relbus prune"

  - name: relbus-gateway
    rules:
      - alert: RelbusGatewayErrors
        expr: |
          sum without (operation, condition) (
            rate(relbus_gateway_errors_total{condition=~"amqp:internal-error|com.microsoft:server-busy"}[5m])
          ) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The gateway keeps failing its clients' work. See its log, and run: relbus doctor"

      - alert: RelbusGatewayFull
        expr: |
          sum without (operation, condition, reason) (
            rate(relbus_gateway_errors_total{operation="connect", condition="amqp:resource-limit-exceeded"}[5m])
              or rate(relbus_gateway_refused_sockets_total{reason="limit"}[5m])
          ) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The gateway is turning connections away. Raise --max-connections, or add a gateway."
