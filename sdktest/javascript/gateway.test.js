import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { ServiceBusAdministrationClient, ServiceBusClient } from "@azure/service-bus";
import rhea from "rhea";
import WebSocket from "ws";

/** @typedef {import("@azure/service-bus").ServiceBusReceivedMessage} Received */

const plain = process.env.GATEWAY ?? assert.fail("GATEWAY is not set: run make test-sdks");
const secure = plain.replace(";UseDevelopmentEmulator=true", "");
const admin = new ServiceBusAdministrationClient(plain);
const client = new ServiceBusClient(plain);

const lockDuration = "PT10S";
const pastTheLock = 12_000;

/** @param {import("@azure/service-bus").CreateQueueOptions} [options] */
async function newQueue(options) {
  const { name } = await admin.createQueue(`js-${randomUUID()}`, options);
  return { name, sender: client.createSender(name) };
}

/**
 * @param {import("@azure/service-bus").ServiceBusReceiver} receiver
 * @param {number} count
 */
async function receive(receiver, count) {
  /** @type {Received[]} */
  const messages = [];
  while (messages.length < count) {
    const more = await receiver.receiveMessages(count - messages.length, { maxWaitTimeInMs: 60_000 });
    assert.notEqual(more.length, 0, `only ${messages.length} of ${count} messages came`);
    messages.push(...more);
  }
  return messages;
}

/** @param {Received[]} messages */
const bodies = (messages) => messages.map((m) => m.body);

/**
 * Runs the SDK's processor until it has handled count messages, and completed them.
 * @param {import("@azure/service-bus").ServiceBusReceiver} receiver
 * @param {number} count
 * @param {(message: Received) => Promise<unknown>} handle
 */
async function runProcessor(receiver, count, handle, maxConcurrentCalls = 1) {
  /** @type {Received[]} */
  const handled = [];
  await new Promise((resolve, reject) => {
    receiver.subscribe(
      {
        async processMessage(message) {
          await handle(message);
          await receiver.completeMessage(message);
          if (handled.push(message) === count) resolve(undefined);
        },
        async processError({ error }) {
          if (error.message !== "on purpose") reject(error);
        },
      },
      { maxConcurrentCalls, autoCompleteMessages: false },
    );
  }).finally(() => receiver.close());
  return handled;
}

describe("JavaScript", { concurrency: 4, timeout: 240_000 }, () => {
  after(() => client.close());

  test("a message's lock is renewed automatically", async () => {
    const { name, sender } = await newQueue({ lockDuration });
    await sender.sendMessages({ body: "slow" });
    const [message] = await runProcessor(client.createReceiver(name), 1, () => sleep(pastTheLock));
    assert.equal(message.deliveryCount, 0);
  });

  test("a session's lock is renewed automatically", async () => {
    const { name, sender } = await newQueue({ lockDuration, requiresSession: true });
    await sender.sendMessages({ body: "slow", sessionId: "s" });
    const [message] = await runProcessor(await client.acceptNextSession(name), 1, () => sleep(pastTheLock));
    assert.equal(message.deliveryCount, 0);
  });

  test("the processor handles a batch, and gets again what failed", async () => {
    const { name, sender } = await newQueue();
    const batch = await sender.createMessageBatch();
    const numbers = Array.from({ length: 200 }, (_, n) => n);
    assert.ok(numbers.every((n) => batch.tryAddMessage({ body: n })));
    await sender.sendMessages(batch);
    const failOnce = async (/** @type {Received} */ m) => assert.ok(m.body !== 7 || m.deliveryCount === 1, "on purpose");
    const handled = await runProcessor(client.createReceiver(name), numbers.length, failOnce, 8);
    assert.deepEqual(
      bodies(handled).sort((a, b) => a - b),
      numbers,
    );
  });

  test("every settlement", async () => {
    const { name, sender } = await newQueue();
    await sender.sendMessages(["complete", "abandon", "defer", "bury"].map((body) => ({ body })));
    const receiver = client.createReceiver(name);
    assert.deepEqual(bodies(await receiver.peekMessages(10)), ["complete", "abandon", "defer", "bury"]);
    const [complete, abandon, defer, bury] = await receive(receiver, 4);
    assert.ok((await receiver.renewMessageLock(complete)) > new Date());
    await receiver.completeMessage(complete);
    await receiver.deferMessage(defer);
    await receiver.deadLetterMessage(bury, { deadLetterReason: "why", deadLetterErrorDescription: "how" });
    await receiver.abandonMessage(abandon, { tried: "once" });

    const [again] = await receive(receiver, 1);
    assert.deepEqual([again.body, again.deliveryCount, again.applicationProperties?.tried], ["abandon", 1, "once"]);
    await receiver.completeMessage(again);
    const [deferred] = await receiver.receiveDeferredMessages(defer.sequenceNumber ?? []);
    assert.deepEqual([deferred.body, deferred.state], ["defer", "deferred"]);
    await receiver.completeMessage(deferred);
    const [dead] = await receive(client.createReceiver(name, { subQueueType: "deadLetter", receiveMode: "receiveAndDelete" }), 1);
    assert.deepEqual([dead.body, dead.deadLetterReason, dead.deadLetterErrorDescription], ["bury", "why", "how"]);
    assert.deepEqual(await receiver.receiveMessages(1, { maxWaitTimeInMs: 500 }), []);
  });

  test("schedules", async () => {
    const { name, sender } = await newQueue();
    const due = new Date(Date.now() + 2000);
    await sender.cancelScheduledMessages(await sender.scheduleMessages({ body: "cancelled" }, new Date(Date.now() + 3_600_000)));
    await sender.scheduleMessages({ body: "due" }, due);
    assert.deepEqual(bodies(await receive(client.createReceiver(name), 1)), ["due"]);
    assert.ok(new Date() >= due);
  });

  test("sessions keep order and state, for one receiver at a time", async () => {
    const { name, sender } = await newQueue({ requiresSession: true });
    await sender.sendMessages([1, 2, 3].map((body) => ({ body, sessionId: "a" })));
    await sender.sendMessages({ body: 4, sessionId: "b" });
    const a = await client.acceptSession(name, "a");
    await assert.rejects(client.acceptSession(name, "a"), { code: "SessionCannotBeLocked" });
    assert.equal((await client.acceptNextSession(name)).sessionId, "b");
    await a.setSessionState({ seen: 3 });
    assert.deepEqual(bodies(await runProcessor(a, 3, async () => {})), [1, 2, 3]);
    assert.deepEqual(await (await client.acceptSession(name, "a")).getSessionState(), { seen: 3 });
  });

  test("admin: entities, rules, pages and counts", async () => {
    const topic = `js/${randomUUID()}`;
    await admin.updateTopic({ ...(await admin.createTopic(topic)), userMetadata: "<changed>" });
    assert.equal((await admin.getTopic(topic)).userMetadata, "<changed>");
    const filter = { subject: "s", applicationProperties: { n: 1, half: 0.5, yes: true, text: "t" } };
    for (const name of ["a", "b", "c"]) await admin.createSubscription(topic, name, { defaultRuleOptions: { name: "first", filter } });
    await admin.updateSubscription({ ...(await admin.getSubscription(topic, "b")), maxDeliveryCount: 3 });
    const pages = [];
    for await (const page of admin.listSubscriptions(topic).byPage({ maxPageSize: 2 })) {
      pages.push(page.map((s) => `${s.topicName === topic} ${s.subscriptionName} ${s.maxDeliveryCount}`));
    }
    assert.deepEqual(pages, [["true a 10", "true b 3"], ["true c 10"]]);
    assert.deepEqual(JSON.parse(JSON.stringify((await admin.getRule(topic, "a", "first")).filter)), filter);
    await admin.createRule(topic, "a", "big", { sqlExpression: "n > @n", sqlParameters: { "@n": 5 } }, { sqlExpression: "SET big = TRUE" });

    await client.createSender(topic).sendMessages([1, 9].map((n) => ({ body: n, applicationProperties: { n } })));
    const [big] = await receive(client.createReceiver(topic, "a"), 1);
    assert.deepEqual([big.body, big.applicationProperties?.big], [9, true]);
    assert.equal((await admin.getTopicRuntimeProperties(topic)).subscriptionCount, 3);
    assert.equal((await admin.getSubscriptionRuntimeProperties(topic, "b")).activeMessageCount, 0);
    await assert.rejects(admin.createTopic(topic), { code: "MessageEntityAlreadyExistsError" });
    await admin.deleteTopic(topic);
    assert.equal(await admin.topicExists(topic), false);

    const { name, sender } = await newQueue();
    await sender.sendMessages({ body: 1 });
    await admin.updateQueue({ ...(await admin.getQueue(name)), lockDuration });
    assert.equal((await admin.getQueueRuntimeProperties(name)).activeMessageCount, 1);
    assert.equal((await new ServiceBusAdministrationClient(secure).getQueue(name)).lockDuration, lockDuration);
    assert.equal((await admin.getNamespaceProperties()).messagingSku, "RabbitMQ");
  });

  test("the rule manager", async () => {
    const topic = `js-${randomUUID()}`;
    await admin.createTopic(topic);
    await admin.createSubscription(topic, "s");
    const manager = client.createRuleManager(topic, "s");
    await manager.createRule("sql", { sqlExpression: "n > 5" }, { sqlExpression: "SET big = TRUE" });
    await manager.createRule("subject", { subject: "s" });
    await manager.deleteRule("$Default");
    const rules = [];
    for await (const { name, filter, action } of manager.listRules()) {
      rules.push([name, "sqlExpression" in filter ? filter.sqlExpression : filter.subject, action.sqlExpression]);
    }
    assert.deepEqual(rules.sort(), [
      ["sql", "n > 5", "SET big = TRUE"],
      ["subject", "s", undefined],
    ]);
  });

  for (const [transport, options] of Object.entries({ TLS: {}, WebSockets: { webSocketOptions: { webSocket: WebSocket } } })) {
    test(`a large message over ${transport}`, async (t) => {
      const { name } = await newQueue();
      const other = new ServiceBusClient(secure, options);
      t.after(() => other.close());
      const body = Buffer.alloc(900_000, "relbus");
      await other.createSender(name).sendMessages({ body });
      assert.ok(body.equals((await receive(other.createReceiver(name), 1))[0].body));
    });
  }

  test("refusals have the SDK's own codes", async (t) => {
    await assert.rejects(client.createSender("absent").sendMessages({ body: 1 }), { code: "MessagingEntityNotFound" });
    const wrong = plain.replace("SharedAccessKey=", "SharedAccessKey=x");
    const stranger = new ServiceBusClient(wrong, { retryOptions: { maxRetries: 0 } });
    t.after(() => stranger.close());
    await assert.rejects(stranger.createSender("samples").sendMessages({ body: 1 }), { code: "UnauthorizedAccess" });
    await assert.rejects(new ServiceBusAdministrationClient(wrong).getTopic("samples"), { statusCode: 401 });
  });

  test("samples keep every section and type", async () => {
    const when = new Date("2030-01-02T03:04:05.678Z");
    const uuid = Buffer.from("00112233445566778899aabbccddeeff", "hex");
    const sampleBodies = { data: Buffer.from([0, 255, 1]), value: { list: [-1, "two"] }, sequence: [-1, "two"] };
    const properties = {
      correlationId: "c",
      subject: "s",
      to: "t",
      replyTo: "r",
      contentType: "x/y",
      contentEncoding: "z",
      replyToGroupId: "g",
    };
    const values = { text: "né", yes: true, int: -7, long: -(2 ** 40), double: 0.5, time: when };
    for (const [kind, body] of Object.entries(sampleBodies)) {
      await client.createSender("samples").sendMessages({
        bodyType: /** @type {"data" | "value" | "sequence"} */ (kind),
        body,
        header: { priority: 7 },
        properties: { ...properties, messageId: `javascript ${kind}` },
        applicationProperties: { ...values, uuid: rhea.types.wrap_uuid(uuid) },
        messageAnnotations: { "x-note": "annotated" },
        footer: { "x-sum": "footed" },
      });
    }

    const want = (process.env.GATEWAY_WRITERS ?? "").split(",").flatMap((w) => Object.entries(sampleBodies).map((e) => [w, ...e]));
    const receiver = client.createReceiver("samples", "javascript", { skipParsingBodyAsJson: true, skipConvertingDate: true });
    for (const [i, { body: gotBody, _rawAmqpMessage: got }] of (await receive(receiver, want.length)).entries()) {
      const [writer, kind, body] = want[i];
      assert.deepEqual([got.bodyType, gotBody], [kind, body], `${writer} ${kind}`);
      assert.deepEqual(got.properties, { ...got.properties, ...properties, messageId: `${writer} ${kind}` });
      assert.deepEqual(got.applicationProperties, { ...values, uuid });
      const note = writer === "java" ? undefined : "annotated"; // Java's SDK sends no annotation of a user's.
      assert.deepEqual([got.header?.priority, got.messageAnnotations?.["x-note"], got.footer], [7, note, { "x-sum": "footed" }]);
    }
  });
});
