# Keys for tests only.
version: 1
keys:
  - name: operator
    rights: [Manage]
    entities: ["*"]
    primaryKey: operator-primary-for-tests-only-00000000000=
  # The billing service.
  - name: billing
    rights: [Send, Listen]
    entities: [orders, events/Subscriptions/audit]
    primaryKey: billing-primary-for-tests-only-000000000000=
    secondaryKey: billing-secondary-for-tests-only-0000000000=
