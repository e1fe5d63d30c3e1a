package relbus;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.azure.core.amqp.AmqpRetryOptions;
import com.azure.core.amqp.AmqpTransportType;
import com.azure.core.amqp.models.AmqpAddress;
import com.azure.core.amqp.models.AmqpMessageBody;
import com.azure.core.amqp.models.AmqpMessageId;
import com.azure.core.exception.ResourceExistsException;
import com.azure.core.http.policy.PortPolicy;
import com.azure.messaging.servicebus.ServiceBusClientBuilder;
import com.azure.messaging.servicebus.ServiceBusException;
import com.azure.messaging.servicebus.ServiceBusFailureReason;
import com.azure.messaging.servicebus.ServiceBusMessage;
import com.azure.messaging.servicebus.ServiceBusReceivedMessage;
import com.azure.messaging.servicebus.ServiceBusReceivedMessageContext;
import com.azure.messaging.servicebus.ServiceBusReceiverClient;
import com.azure.messaging.servicebus.administration.ServiceBusAdministrationClient;
import com.azure.messaging.servicebus.administration.ServiceBusAdministrationClientBuilder;
import com.azure.messaging.servicebus.administration.models.CorrelationRuleFilter;
import com.azure.messaging.servicebus.administration.models.CreateQueueOptions;
import com.azure.messaging.servicebus.administration.models.CreateRuleOptions;
import com.azure.messaging.servicebus.administration.models.CreateSubscriptionOptions;
import com.azure.messaging.servicebus.administration.models.RuleProperties;
import com.azure.messaging.servicebus.administration.models.SqlRuleAction;
import com.azure.messaging.servicebus.administration.models.SqlRuleFilter;
import com.azure.messaging.servicebus.models.AbandonOptions;
import com.azure.messaging.servicebus.models.CompleteOptions;
import com.azure.messaging.servicebus.models.DeadLetterOptions;
import com.azure.messaging.servicebus.models.ServiceBusReceiveMode;
import com.azure.messaging.servicebus.models.SubQueue;
import java.net.URI;
import java.time.Duration;
import java.time.Instant;
import java.time.OffsetDateTime;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Date;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

@Timeout(180)
class GatewayTest {
    private static final String PLAIN = System.getenv("GATEWAY");
    private static final String SECURE = PLAIN.replace(";UseDevelopmentEmulator=true", "");
    private static final Duration WAIT = Duration.ofSeconds(60);
    private static final Duration SILENCE = Duration.ofMillis(500);

    // The admin client ignores the connection string's port.
    private static final ServiceBusAdministrationClient ADMIN = new ServiceBusAdministrationClientBuilder().connectionString(PLAIN)
        .addPolicy(new PortPolicy(URI.create(PLAIN.split("[=;]")[1]).getPort(), true)).buildClient();

    private final ServiceBusClientBuilder bus = new ServiceBusClientBuilder().connectionString(PLAIN);

    private static String newQueue(CreateQueueOptions options) {
        return ADMIN.createQueue("java-" + UUID.randomUUID(), options).getName();
    }

    private static String newQueue() {
        return newQueue(new CreateQueueOptions());
    }

    private void send(String queue, String sessionId, String... bodies) {
        try (var sender = bus.sender().queueName(queue).buildClient()) {
            sender.sendMessages(Stream.of(bodies).map(body -> new ServiceBusMessage(body).setSessionId(sessionId)).toList());
        }
    }

    private ServiceBusReceiverClient receiver(String queue) {
        return bus.receiver().queueName(queue).buildClient();
    }

    private static List<ServiceBusReceivedMessage> receive(ServiceBusReceiverClient receiver, int count) {
        var messages = new ArrayList<ServiceBusReceivedMessage>();
        while (messages.size() < count) {
            assertTrue(messages.addAll(receiver.receiveMessages(count - messages.size(), WAIT).stream().toList()), "too few came");
        }
        return messages;
    }

    private static List<String> texts(Iterable<ServiceBusReceivedMessage> messages) {
        var texts = new ArrayList<String>();
        messages.forEach(message -> texts.add(message.getBody().toString()));
        return texts;
    }

    /** Runs a processor until it has completed count messages, and gives each as "session body deliveries". */
    private List<String> process(String queue, boolean sessions, int count, Consumer<ServiceBusReceivedMessage> handle)
        throws InterruptedException {
        BlockingQueue<String> events = new LinkedBlockingQueue<>();
        Consumer<ServiceBusReceivedMessageContext> onMessage = context -> {
            var message = context.getMessage();
            handle.accept(message);
            context.complete();
            events.add(message.getSessionId() + " " + message.getBody() + " " + message.getDeliveryCount());
        };
        var processor = sessions
            ? bus.sessionProcessor().queueName(queue).maxConcurrentSessions(2).disableAutoComplete()
                .processMessage(onMessage).processError(e -> events.add(e.getException().toString())).buildProcessorClient()
            : bus.processor().queueName(queue).maxConcurrentCalls(8).disableAutoComplete()
                .processMessage(onMessage).processError(e -> events.add(e.getException().toString())).buildProcessorClient();
        try (processor) {
            processor.start();
            var got = new ArrayList<String>();
            while (got.size() < count && !got.contains("nothing")) {
                var event = events.poll(WAIT.toSeconds(), TimeUnit.SECONDS);
                got.add(event == null ? "nothing" : event);
            }
            return got;
        }
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void locksAreRenewedAutomatically(boolean sessions) throws InterruptedException {
        var queue = newQueue(new CreateQueueOptions().setLockDuration(Duration.ofSeconds(10)).setSessionRequired(sessions));
        send(queue, "s", "slow");
        assertEquals(List.of("s slow 0"), process(queue, sessions, 1, message -> {
            try {
                Thread.sleep(12_000);
            } catch (InterruptedException e) {
                throw new IllegalStateException(e);
            }
        }));
    }

    @Test
    void theProcessorHandlesABatch() throws InterruptedException {
        var queue = newQueue();
        var bodies = IntStream.range(100, 300).mapToObj(Integer::toString).toList();
        send(queue, null, bodies.toArray(String[]::new));
        assertEquals(bodies.stream().map(body -> "null " + body + " 0").toList(),
            process(queue, false, bodies.size(), message -> { }).stream().sorted().toList());
    }

    @Test
    void theSessionProcessorKeepsOrder() throws InterruptedException {
        var queue = newQueue(new CreateQueueOptions().setSessionRequired(true));
        send(queue, "a", "1", "2", "3");
        send(queue, "b", "4", "5");
        var got = process(queue, true, 5, message -> { });
        got.sort((x, y) -> x.charAt(0) - y.charAt(0));
        assertEquals(List.of("a 1 0", "a 2 0", "a 3 0", "b 4 0", "b 5 0"), got);
    }

    @Test
    void aSessionKeepsItsState() {
        var queue = newQueue(new CreateQueueOptions().setSessionRequired(true));
        send(queue, "a", "1");
        try (var sessions = bus.sessionReceiver().queueName(queue).buildClient(); var session = sessions.acceptNextSession()) {
            assertEquals("a", session.getSessionId());
            session.setSessionState(new byte[] {0, 1});
            assertArrayEquals(new byte[] {0, 1}, session.getSessionState());
            assertTrue(session.renewSessionLock().isAfter(OffsetDateTime.now()));
        }
    }

    @Test
    void everySettlement() {
        var queue = newQueue();
        send(queue, null, "complete", "abandon", "defer", "bury");
        try (var receiver = receiver(queue)) {
            assertEquals(List.of("complete", "abandon", "defer", "bury"), texts(receiver.peekMessages(10)));
            var messages = receive(receiver, 4);
            assertTrue(receiver.renewMessageLock(messages.get(0)).isAfter(OffsetDateTime.now()));
            receiver.complete(messages.get(0));
            receiver.defer(messages.get(2));
            receiver.deadLetter(messages.get(3), new DeadLetterOptions().setDeadLetterReason("why").setDeadLetterErrorDescription("how"));
            receiver.abandon(messages.get(1), new AbandonOptions().setPropertiesToModify(Map.of("tried", "once")));

            var again = receive(receiver, 1).get(0);
            assertEquals(List.of("abandon", 1L, "once"),
                List.of(again.getBody().toString(), again.getDeliveryCount(), again.getApplicationProperties().get("tried")));
            receiver.complete(again);
            var deferred = receiver.receiveDeferredMessage(messages.get(2).getSequenceNumber());
            assertEquals("defer", deferred.getBody().toString());
            receiver.complete(deferred);
            assertEquals(List.of(), texts(receiver.receiveMessages(1, SILENCE)));
        }
        try (var receiver = bus.receiver().queueName(queue).subQueue(SubQueue.DEAD_LETTER_QUEUE)
            .receiveMode(ServiceBusReceiveMode.RECEIVE_AND_DELETE).buildClient()) {
            var dead = receive(receiver, 1).get(0);
            assertEquals(List.of("bury", "why", "how"),
                List.of(dead.getBody().toString(), dead.getDeadLetterReason(), dead.getDeadLetterErrorDescription()));
        }
    }

    @Test
    void schedules() {
        var queue = newQueue();
        try (var sender = bus.sender().queueName(queue).buildClient(); var receiver = receiver(queue)) {
            var due = OffsetDateTime.now().plusSeconds(2).truncatedTo(ChronoUnit.MILLIS);
            sender.cancelScheduledMessage(sender.scheduleMessage(new ServiceBusMessage("cancelled"), due.plusHours(1)));
            sender.scheduleMessage(new ServiceBusMessage("due"), due);
            assertEquals(List.of("due"), texts(receive(receiver, 1)));
            assertFalse(OffsetDateTime.now().isBefore(due));
        }
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void aTransactionSendsAndCompletesAllOrNothing(boolean crossEntity) {
        var input = newQueue();
        var output = crossEntity ? newQueue() : input;
        send(input, null, "kept", "consumed");
        var shared = new ServiceBusClientBuilder().connectionString(PLAIN);
        if (crossEntity) {
            shared.enableCrossEntityTransactions();
        }
        try (var receiver = shared.receiver().queueName(input).buildClient(); var sender = shared.sender().queueName(output).buildClient();
            var onlooker = receiver(output)) {
            var messages = receive(receiver, 2);
            var undone = receiver.createTransaction();
            sender.sendMessage(new ServiceBusMessage("rolled back"), undone);
            sender.scheduleMessage(new ServiceBusMessage("rolled back"), OffsetDateTime.now(), undone);
            receiver.complete(messages.get(0), new CompleteOptions().setTransactionContext(undone));
            receiver.rollbackTransaction(undone);

            var done = receiver.createTransaction();
            sender.sendMessage(new ServiceBusMessage("committed"), done);
            receiver.complete(messages.get(1), new CompleteOptions().setTransactionContext(done));
            assertEquals(List.of(), texts(onlooker.receiveMessages(1, SILENCE)));
            receiver.commitTransaction(done);
            var sent = receive(onlooker, 1);
            assertEquals(List.of("committed"), texts(sent));
            onlooker.complete(sent.get(0));
            assertEquals(List.of("kept"), texts(receiver.peekMessages(10, 0)));
        }
    }

    @ParameterizedTest
    @EnumSource(AmqpTransportType.class)
    void aLargeMessageOverTls(AmqpTransportType transport) {
        var queue = newQueue();
        var body = "relbus".repeat(150_000);
        var secure = new ServiceBusClientBuilder().connectionString(SECURE).transportType(transport);
        try (var sender = secure.sender().queueName(queue).buildClient(); var receiver = secure.receiver().queueName(queue).buildClient()) {
            sender.sendMessage(new ServiceBusMessage(body));
            assertTrue(List.of(body).equals(texts(receive(receiver, 1))));
        }
    }

    @Test
    void adminAndRules() {
        var topic = "java-" + UUID.randomUUID();
        ADMIN.updateTopic(ADMIN.createTopic(topic).setUserMetadata("<changed>"));
        assertEquals("<changed>", ADMIN.getTopic(topic).getUserMetadata());
        var correlation = new CorrelationRuleFilter().setLabel("s");
        correlation.getProperties().put("text", "t");
        ADMIN.createSubscription(topic, "s", "equal", new CreateSubscriptionOptions(), new CreateRuleOptions(correlation));
        ADMIN.updateSubscription(ADMIN.getSubscription(topic, "s").setMaxDeliveryCount(3));
        assertEquals(List.of("s 3"),
            ADMIN.listSubscriptions(topic).stream().map(s -> s.getSubscriptionName() + " " + s.getMaxDeliveryCount()).toList());
        assertEquals(Map.of("text", "t"), ((CorrelationRuleFilter) ADMIN.getRule(topic, "s", "equal").getFilter()).getProperties());
        var big = new CreateRuleOptions(new SqlRuleFilter("n > 5")).setAction(new SqlRuleAction("SET big = TRUE"));
        ADMIN.updateRule(topic, "s", ADMIN.createRule(topic, "big", "s", big));

        try (var rules = bus.ruleManager().topicName(topic).subscriptionName("s").buildClient()) {
            rules.createRule("other", new CreateRuleOptions(new CorrelationRuleFilter("id")));
            rules.deleteRule("equal");
            assertEquals(List.of("big", "other"), rules.listRules().stream().map(RuleProperties::getName).sorted().toList());
        }
        assertEquals(List.of("big", "other"), ADMIN.listRules(topic, "s").stream().map(RuleProperties::getName).toList());
        assertEquals(1, ADMIN.getTopicRuntimeProperties(topic).getSubscriptionCount());
        assertThrows(ResourceExistsException.class, () -> ADMIN.createTopic(topic));
        ADMIN.deleteTopic(topic);
        assertFalse(ADMIN.getTopicExists(topic));

        var queue = newQueue();
        send(queue, null, "1");
        ADMIN.updateQueue(ADMIN.getQueue(queue).setMaxDeliveryCount(4));
        assertEquals(1, ADMIN.getQueueRuntimeProperties(queue).getActiveMessageCount());
        assertTrue(ADMIN.listQueues().stream().anyMatch(q -> q.getName().equals(queue) && q.getMaxDeliveryCount() == 4));
        assertTrue(ADMIN.getQueue(newQueue(new CreateQueueOptions().setForwardTo(queue))).getForwardTo().endsWith("/" + queue));
        assertEquals("RabbitMQ", ADMIN.getNamespaceProperties().getMessagingSku().toString());
    }

    @Test
    void refusalsHaveTheSdksOwnReasons() {
        bus.retryOptions(new AmqpRetryOptions().setMaxRetries(0));
        assertEquals(ServiceBusFailureReason.MESSAGING_ENTITY_NOT_FOUND,
            assertThrows(ServiceBusException.class, () -> send("absent", null, "1")).getReason());
        var wrong = new ServiceBusClientBuilder().connectionString(PLAIN.replace("SharedAccessKey=", "SharedAccessKey=x"));
        try (var stranger = wrong.retryOptions(new AmqpRetryOptions().setMaxRetries(0)).sender().topicName("samples").buildClient()) {
            assertEquals(ServiceBusFailureReason.UNAUTHORIZED,
                assertThrows(ServiceBusException.class, () -> stranger.sendMessage(new ServiceBusMessage("1"))).getReason());
        }
    }

    @Test
    void samplesKeepEverySectionAndType() {
        var kinds = List.of("data", "value", "sequence");
        var data = new byte[] {0, -1, 1};
        List<Object> list = List.of(-1, "two");
        var bodies = List.of(
            AmqpMessageBody.fromData(data), AmqpMessageBody.fromValue(Map.of("list", list)), AmqpMessageBody.fromSequence(list));
        Map<String, Object> values = Map.of("text", "né", "yes", true, "int", -7, "long", -(1L << 40), "double", 0.5,
            "time", Date.from(Instant.parse("2030-01-02T03:04:05.678Z")), "uuid", UUID.fromString("00112233-4455-6677-8899-aabbccddeeff"));
        try (var sender = bus.sender().topicName("samples").buildClient()) {
            for (var kind : kinds) {
                var message = new ServiceBusMessage(bodies.get(kinds.indexOf(kind)));
                var raw = message.getRawAmqpMessage();
                raw.getHeader().setPriority((short) 7);
                raw.getProperties().setMessageId(new AmqpMessageId("java " + kind)).setCorrelationId(new AmqpMessageId("c")).setSubject("s")
                    .setTo(new AmqpAddress("t")).setReplyTo(new AmqpAddress("r")).setContentType("x/y").setContentEncoding("z")
                    .setReplyToGroupId("g");
                raw.getApplicationProperties().putAll(values);
                raw.getFooter().put("x-sum", "footed");
                sender.sendMessage(message);
            }
        }

        try (var receiver = bus.receiver().topicName("samples").subscriptionName("java").buildClient()) {
            for (var writer : System.getenv("GATEWAY_WRITERS").split(",")) {
                for (var kind : kinds) {
                    var got = receive(receiver, 1).get(0);
                    var raw = got.getRawAmqpMessage();
                    assertEquals(List.of(writer + " " + kind, "c", "s", "t", "r", "x/y", "z", "g"),
                        List.of(got.getMessageId(), got.getCorrelationId(), got.getSubject(), got.getTo(), got.getReplyTo(),
                            got.getContentType(), raw.getProperties().getContentEncoding(), got.getReplyToSessionId()));
                    switch (kind) {
                        case "data" -> assertArrayEquals(data, raw.getBody().getFirstData());
                        case "value" -> assertEquals(Map.of("list", list), raw.getBody().getValue());
                        default -> assertEquals(list, raw.getBody().getSequence());
                    }
                    assertEquals(values, got.getApplicationProperties(), writer);
                    // This SDK sends no annotation of a user's.
                    assertEquals(Arrays.asList((short) 7, writer.equals("java") ? null : "annotated", Map.of("x-sum", "footed")),
                        Arrays.asList(raw.getHeader().getPriority(), raw.getMessageAnnotations().get("x-note"), raw.getFooter()));
                }
            }
        }
    }
}
