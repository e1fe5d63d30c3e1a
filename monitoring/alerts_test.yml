# Run with: promtool test rules monitoring/alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: an outage that lasts, and then no scrape
    interval: 1m
    input_series:
      - {series: 'relbus_up', values: 1 0 1 0x10 stale}
    alert_rule_test:
      - {eval_time: 7m, alertname: RelbusBrokerDown}
      - eval_time: 9m
        alertname: RelbusBrokerDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "relbus cannot list the broker's entities, so no other alert on them can fire. Run: relbus doctor"}
      - {eval_time: 13m, alertname: RelbusMetricsMissing}
      - eval_time: 20m
        alertname: RelbusMetricsMissing
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Prometheus gets no metrics from relbus. Check its process and the scrape's target."}

  - name: an unknown count is not taken for zero
    interval: 1m
    input_series:
      - {series: 'relbus_entity_info{entity="known", kind="queue", status="Active"}', values: 1x20}
      - {series: 'relbus_entity_active_messages{entity="known", kind="queue"}', values: 0x20}
      - {series: 'relbus_entity_dead_messages{entity="known", kind="queue"}', values: 0x20}
      - {series: 'relbus_entity_consumers{entity="known", kind="queue"}', values: 0x20}
      - {series: 'relbus_entity_info{entity="unknown", kind="queue", status="Active"}', values: 1x20}
      - {series: 'relbus_entity_active_messages{entity="unknown", kind="queue"}', values: 5x20}
      - {series: 'relbus_entity_dead_messages{entity="unknown", kind="queue"}', values: 0x20}
      - {series: 'relbus_entity_info{entity="t", kind="topic", status="Active"}', values: 1x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: RelbusCountUnknown
        exp_alerts:
          - exp_labels: {severity: warning, entity: unknown, kind: queue, status: Active}
            exp_annotations: {summary: "The broker does not give every count of unknown, so alerts on them cannot fire. Run: relbus doctor"}
      - {eval_time: 20m, alertname: RelbusNoConsumer}

  - name: backlogs
    interval: 1m
    input_series:
      - {series: 'relbus_entity_active_messages{entity="a"}', values: 49x20}
      - {series: 'relbus_entity_active_messages{entity="b"}', values: 50x20}
      - {series: 'relbus_entity_active_messages{entity="c"}', values: 1000x20}
      - {series: 'relbus_entity_active_messages{entity="d"}', values: 10000x20}
    alert_rule_test:
      - eval_time: 6m
        alertname: RelbusBacklog
        exp_alerts:
          - exp_labels: {severity: critical, entity: d}
            exp_annotations: {summary: "d has 10000 messages waiting."}
      - eval_time: 20m
        alertname: RelbusBacklog
        exp_alerts:
          - exp_labels: {severity: info, entity: b}
            exp_annotations: {summary: "b has 50 messages waiting."}
          - exp_labels: {severity: info, entity: c}
            exp_annotations: {summary: "c has 1000 messages waiting."}
          - exp_labels: {severity: warning, entity: c}
            exp_annotations: {summary: "c has 1000 messages waiting."}
          - exp_labels: {severity: info, entity: d}
            exp_annotations: {summary: "d has 10000 messages waiting."}
          - exp_labels: {severity: warning, entity: d}
            exp_annotations: {summary: "d has 10000 messages waiting."}
          - exp_labels: {severity: critical, entity: d}
            exp_annotations: {summary: "d has 10000 messages waiting."}

  - name: no consumer
    interval: 1m
    input_series:
      - {series: 'relbus_entity_info{entity="t/left", kind="subscription", status="Active"}', values: 1x370}
      - {series: 'relbus_entity_active_messages{entity="t/left", kind="subscription"}', values: 3x370}
      - {series: 'relbus_entity_consumers{entity="t/left", kind="subscription"}', values: 0x370}
      - {series: 'relbus_entity_info{entity="t/idle", kind="subscription", status="Active"}', values: 1x370}
      - {series: 'relbus_entity_active_messages{entity="t/idle", kind="subscription"}', values: 0x370}
      - {series: 'relbus_entity_consumers{entity="t/idle", kind="subscription"}', values: 0x370}
      - {series: 'relbus_entity_info{entity="t/served", kind="subscription", status="Active"}', values: 1x370}
      - {series: 'relbus_entity_active_messages{entity="t/served", kind="subscription"}', values: 3x370}
      - {series: 'relbus_entity_consumers{entity="t/served", kind="subscription"}', values: 1x370}
      - {series: 'relbus_entity_info{entity="t/forwards", kind="subscription", status="Active", forward_to="q"}', values: 1x370}
      - {series: 'relbus_entity_active_messages{entity="t/forwards", kind="subscription"}', values: 3x370}
      - {series: 'relbus_entity_consumers{entity="t/forwards", kind="subscription"}', values: 0x370}
    alert_rule_test:
      - eval_time: 11m
        alertname: RelbusNoConsumer
        exp_alerts:
          - exp_labels: {severity: warning, entity: t/left, kind: subscription}
            exp_annotations: {summary: "t/left has messages and no consumer."}
      - {eval_time: 5h, alertname: RelbusOrphanedSubscription}
      - eval_time: 361m
        alertname: RelbusOrphanedSubscription
        exp_alerts:
          - exp_labels: {severity: info, entity: t/left, kind: subscription}
            exp_annotations: {summary: "t/left has had no consumer for 6 hours. If nobody needs it, run: relbus prune"}
          - exp_labels: {severity: info, entity: t/idle, kind: subscription}
            exp_annotations: {summary: "t/idle has had no consumer for 6 hours. If nobody needs it, run: relbus prune"}

  - name: held messages
    interval: 1m
    input_series:
      - {series: 'relbus_entity_locked_messages{entity="stuck"}', values: 10x40}
      - {series: 'relbus_entity_active_messages{entity="stuck"}', values: 0+1x40}
      - {series: 'relbus_entity_locked_messages{entity="draining"}', values: 10x40}
      - {series: 'relbus_entity_active_messages{entity="draining"}', values: 45-1x40}
      - {series: 'relbus_entity_locked_messages{entity="settling"}', values: 45-1x40}
      - {series: 'relbus_entity_active_messages{entity="settling"}', values: 0x40}
    alert_rule_test:
      - {eval_time: 25m, alertname: RelbusMessagesHeld}
      - eval_time: 40m
        alertname: RelbusMessagesHeld
        exp_alerts:
          - exp_labels: {severity: warning, entity: stuck}
            exp_annotations: {summary: "A consumer may be sitting on 10 messages of stuck. To find its connection, run: relbus doctor"}

  - name: an old message
    interval: 1m
    input_series:
      - {series: 'relbus_entity_oldest_message_age_seconds{entity="q"}', values: 0+60x40}
    alert_rule_test:
      - {eval_time: 30m, alertname: RelbusOldMessage}
      - eval_time: 40m
        alertname: RelbusOldMessage
        exp_alerts:
          - exp_labels: {severity: warning, entity: q}
            exp_annotations: {summary: "The oldest message of q has waited for 40m 0s."}

  - name: dead letters
    interval: 1m
    input_series:
      - {series: 'relbus_entity_dead_messages{entity="q"}', values: 0x9 2x80}
      - {series: 'relbus_entity_dead_messages{entity="none"}', values: 0x90}
    alert_rule_test:
      - eval_time: 11m
        alertname: RelbusNewDeadLetters
        exp_alerts:
          - exp_labels: {severity: warning, entity: q}
            exp_annotations: {summary: "q has new dead letters, and 2 in all. To see why, run: relbus dlq list"}
      - {eval_time: 11m, alertname: RelbusDeadLetters}
      - {eval_time: 80m, alertname: RelbusNewDeadLetters}
      - eval_time: 80m
        alertname: RelbusDeadLetters
        exp_alerts:
          - exp_labels: {severity: info, entity: q}
            exp_annotations: {summary: "q has 2 dead letters. To send them again, run: relbus dlq redrive"}

  - name: missing objects
    interval: 1m
    input_series:
      - {series: 'relbus_entity_broken{entity="cut"}', values: 1x70}
      - {series: 'relbus_entity_broken{entity="being-made"}', values: 1 0x69}
      - {series: 'relbus_entity_half_present{entity="expired"}', values: 1x70}
      - {series: 'relbus_entity_half_present{entity="cut"}', values: 0x70}
    alert_rule_test:
      - eval_time: 6m
        alertname: RelbusEntityBroken
        exp_alerts:
          - exp_labels: {severity: critical, entity: cut}
            exp_annotations: {summary: "cut lacks an exchange or a binding, or has a queue that is down. Run: relbus verify"}
      - eval_time: 61m
        alertname: RelbusEntityHalfPresent
        exp_alerts:
          - exp_labels: {severity: info, entity: expired}
            exp_annotations: {summary: "expired has lost a queue. Run: relbus verify --repair, or relbus prune"}

  - name: the gateway's own faults, and not its clients'
    interval: 1m
    input_series:
      - {series: 'relbus_gateway_errors_total{instance="a", operation="send", condition="com.microsoft:server-busy"}', values: 0+1x20}
      - {series: 'relbus_gateway_errors_total{instance="b", operation="settle", condition="com.microsoft:message-lock-lost"}', values: 0+1x20}
      - {series: 'relbus_gateway_errors_total{instance="c", operation="connect", condition="amqp:resource-limit-exceeded"}', values: 0+1x20}
      - {series: 'relbus_gateway_refused_sockets_total{instance="d", reason="limit"}', values: 0+1x20}
      - {series: 'relbus_gateway_refused_sockets_total{instance="e", reason="greeting"}', values: 0+1x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: RelbusGatewayErrors
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The gateway keeps failing its clients' work. See its log, and run: relbus doctor"}
      - eval_time: 15m
        alertname: RelbusGatewayFull
        exp_alerts:
          - exp_labels: {severity: warning, instance: c}
            exp_annotations: {summary: "The gateway is turning connections away. Raise --max-connections, or add a gateway."}
          - exp_labels: {severity: warning, instance: d}
            exp_annotations: {summary: "The gateway is turning connections away. Raise --max-connections, or add a gateway."}
