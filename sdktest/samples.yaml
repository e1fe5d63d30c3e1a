# Each reader of the sample messages has a subscription.
version: 1
topics:
  - name: samples
    subscriptions:
      - name: library
      - name: go
      - name: javascript
      - name: python
      - name: java
