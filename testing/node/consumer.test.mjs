// The AWS SDK for JavaScript and sqs-consumer, on standard and FIFO queues. testing/sdk/test_node.py starts the server.
import { deepStrictEqual } from 'node:assert';
import { createHash, randomUUID } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { describe, it } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';

import { NotFoundException, SNS } from '@aws-sdk/client-sns';
import { QueueDoesNotExist, SQS, paginateListQueues } from '@aws-sdk/client-sqs';
import { Consumer } from 'sqs-consumer';

const endpoint = process.env.FANWISE_ENDPOINT;
if (!endpoint) throw new Error('set FANWISE_ENDPOINT');
setMaxListeners(1000);

const config = {
  endpoint, region: 'us-east-1', maxAttempts: 1, credentials: { accessKeyId: 'test', secretAccessKey: 'test' },
};
const sqs = new SQS({ ...config, useQueueUrlAsEndpoint: false }); // checks MD5OfBody on send and receive
const sns = new SNS(config);
const prefix = `node-${randomUUID().slice(0, 8)}`;
const range = (n) => [...Array(n).keys()];

// The resources and consumers of one case.
class Scope {
  queues = []; consumers = []; errors = []; lenient = false;

  async queue(suffix = '', attributes = {}) {
    const { QueueUrl } = await sqs.createQueue({
      QueueName: `${prefix}-${randomUUID().slice(0, 8)}${suffix}`,
      Attributes: { VisibilityTimeout: '60', ...(suffix === '.fifo' && { FifoQueue: 'true' }), ...attributes },
    });
    this.queues.push(QueueUrl);
    const { Attributes } = await sqs.getQueueAttributes({ QueueUrl, AttributeNames: ['QueueArn'] });
    return { url: QueueUrl, arn: Attributes.QueueArn, fifo: suffix === '.fifo' };
  }

  async topic() {
    const { TopicArn } = await sns.createTopic({
      Name: `${prefix}-${randomUUID().slice(0, 8)}.fifo`, Attributes: { FifoTopic: 'true' },
    });
    return TopicArn;
  }

  consume(queue, options) {
    const consumer = Consumer.create({
      sqs, queueUrl: queue.url, waitTimeSeconds: 1, pollingWaitTimeMs: 10, suppressFifoWarning: true,
      messageSystemAttributeNames: ['All'], messageAttributeNames: ['All'], ...options,
    });
    consumer.on('error', (error) => this.lenient || this.errors.push(error));
    consumer.on('processing_error', () => {});
    consumer.start();
    this.consumers.push(consumer);
    return consumer;
  }

  async until(done, explain, seconds = 15) {
    for (const end = Date.now() + seconds * 1000; !(await done()); await sleep(50)) {
      if (this.errors.length) throw this.errors[0];
      if (Date.now() > end) throw new Error(`after ${seconds} s: ${explain()}`);
    }
  }

  count(list, n) { return this.until(() => list.length >= n, () => `${list.length} of ${n} handled`); }

  empty(queue) {
    const AttributeNames = ['ApproximateNumberOfMessages', 'ApproximateNumberOfMessagesNotVisible'];
    return this.until(async () => {
      const { Attributes } = await sqs.getQueueAttributes({ QueueUrl: queue.url, AttributeNames });
      return AttributeNames.every((name) => Attributes[name] === '0');
    }, () => 'the queue is not empty', 5);
  }
}

// On a FIFO queue, the first character of a body names its group.
async function send(queue, bodies) {
  for (let at = 0; at < bodies.length; at += 10) {
    const { Failed = [] } = await sqs.sendMessageBatch({
      QueueUrl: queue.url,
      Entries: bodies.slice(at, at + 10).map((MessageBody, i) => ({
        Id: String(i), MessageBody,
        ...(queue.fifo && { MessageGroupId: MessageBody[0], MessageDeduplicationId: randomUUID() }),
      })),
    });
    deepStrictEqual(Failed, [], 'failed entries');
  }
}

const into = (list, pick = (m) => m.Body) => async (message) => { list.push(pick(message)); return message; };

const cases = {
  async standard_queue_is_drained_once_by_three_consumers(s) {
    const q = await s.queue(), seen = [], bodies = range(100).map(String);
    for (let n = 0; n < 3; n++) s.consume(q, { batchSize: 10, handleMessage: into(seen) });
    await send(q, bodies);
    await s.count(seen, 100);
    await s.empty(q);
    deepStrictEqual(seen.sort(), bodies.sort(), 'handled');
  },

  async text_and_typed_attributes_arrive_intact(s) {
    const q = await s.queue(), seen = [], MessageBody = 'è 🚗 <&>"\'\r\n\t+%20 '.repeat(5000);
    const blob = Uint8Array.of(0, 255, 10);
    const sent = await sqs.sendMessage({ QueueUrl: q.url, MessageBody, MessageAttributes: {
      blob: { DataType: 'Binary', BinaryValue: blob }, price: { DataType: 'Number.eur', StringValue: '19.9' },
    } });
    s.consume(q, { handleMessage: into(seen, (m) => m) });
    await s.count(seen, 1);
    const [{ Body, MessageAttributes: got, MD5OfMessageAttributes }] = seen;
    deepStrictEqual(Body === MessageBody, true, 'body unchanged');
    deepStrictEqual([[...got.blob.BinaryValue], got.price.DataType, got.price.StringValue], [[...blob], 'Number.eur', '19.9'], 'attributes');
    const field = (v) => { const b = Buffer.from(v), n = Buffer.alloc(4); n.writeUInt32BE(b.length); return [n, b]; };
    const md5 = createHash('md5').update(Buffer.concat([
      ...field('blob'), ...field('Binary'), Buffer.of(2), ...field(blob),
      ...field('price'), ...field('Number.eur'), Buffer.of(1), ...field('19.9'),
    ])).digest('hex');
    deepStrictEqual([sent.MD5OfMessageAttributes, MD5OfMessageAttributes], [md5, md5], 'MD5OfMessageAttributes');
  },

  async batch_handler_acknowledges_only_what_it_returns(s) {
    const q = await s.queue('', { VisibilityTimeout: '3' }), seen = [];
    await send(q, ['a', 'b', 'c']);
    s.consume(q, { batchSize: 10, handleMessageBatch: async (batch) => {
      seen.push(...batch.map((m) => m.Body));
      return batch.filter((m) => m.Body !== 'b' || m.Attributes.ApproximateReceiveCount !== '1');
    } });
    await s.count(seen, 4);
    await s.empty(q);
    deepStrictEqual(seen.sort(), ['a', 'b', 'b', 'c'], 'handled');
  },

  async heartbeat_keeps_a_slow_message_from_other_consumers(s) {
    const q = await s.queue(), seen = [];
    await send(q, ['slow']);
    for (let n = 0; n < 2; n++) {
      s.consume(q, { visibilityTimeout: 3, heartbeatInterval: 1, handleMessage: async (m) => {
        seen.push(m.Body);
        await sleep(5500);
        s.lenient = true; // from here on a heartbeat may cross the delete, and be refused
        return m;
      } });
    }
    await s.count(seen, 1);
    await sleep(5500);
    deepStrictEqual(seen, ['slow'], 'handled');
    await s.empty(q);
  },

  async delayed_message_waits(s) {
    const q = await s.queue(), seen = [], start = Date.now();
    await sqs.sendMessage({ QueueUrl: q.url, MessageBody: 'later', DelaySeconds: 2 });
    s.consume(q, { handleMessage: into(seen, () => Date.now() - start >= 1900) });
    await s.count(seen, 1);
    deepStrictEqual(seen, [true], 'arrived after 2 s');
  },

  async fifo_groups_stay_ordered_and_exclusive_across_consumers(s) {
    const q = await s.queue('.fifo'), seen = [], busy = new Set(), clashes = [], groups = [...'abcdef'];
    let most = 0;
    await send(q, range(8).flatMap((n) => groups.map((g) => g + n)));
    for (let n = 0; n < 4; n++) {
      s.consume(q, { handleMessage: async (m) => {
        const group = m.Attributes.MessageGroupId;
        if (busy.has(group)) clashes.push(m.Body);
        most = Math.max(most, busy.add(group).size);
        await sleep(100);
        busy.delete(group);
        seen.push(m.Body);
        return m;
      } });
    }
    await s.count(seen, 48);
    deepStrictEqual(clashes, [], 'handled while their group was busy');
    for (const g of groups) deepStrictEqual(seen.filter((b) => b[0] === g), range(8).map((n) => g + n), `group ${g}`);
    deepStrictEqual(most > 1, true, 'groups handled in parallel');
  },

  async fifo_failure_is_retried_then_dead_lettered_in_order(s) {
    const dlq = await s.queue('.fifo'), seen = [], dead = [];
    const q = await s.queue('.fifo', { RedrivePolicy: JSON.stringify({ deadLetterTargetArn: dlq.arn, maxReceiveCount: 3 }) });
    await send(q, ['a-bad', 'a-good']);
    s.consume(q, { terminateVisibilityTimeout: true, handleMessage: async (m) => {
      seen.push(`${m.Body} ${m.Attributes.ApproximateReceiveCount}`);
      if (m.Body === 'a-bad') throw new Error('cannot price this part');
      return m;
    } });
    s.consume(dlq, { handleMessage: into(dead) });
    await s.count(seen, 4);
    await s.count(dead, 1);
    deepStrictEqual([seen, dead], [['a-bad 1', 'a-bad 2', 'a-bad 3', 'a-good 1'], ['a-bad']], 'handled, dead');
  },

  async fifo_topic_fans_out_with_a_filter_and_dedup(s) {
    const TopicArn = await s.topic(), all = [], retail = [];
    for (const [Attributes, handleMessage] of [
      [{ RawMessageDelivery: 'true' }, into(all)],
      [{ FilterPolicy: '{"business":["retail"]}' }, into(retail, (m) => JSON.parse(m.Body).Message)],
    ]) {
      const q = await s.queue('.fifo');
      await sqs.setQueueAttributes({ QueueUrl: q.url, Attributes: { Policy: JSON.stringify({
        Version: '2012-10-17',
        Statement: [{ Effect: 'Allow', Principal: { Service: 'sns.amazonaws.com' }, Action: 'sqs:SendMessage',
          Resource: q.arn, Condition: { ArnEquals: { 'aws:SourceArn': TopicArn } } }],
      }) } });
      await sns.subscribe({ TopicArn, Protocol: 'sqs', Endpoint: q.arn, Attributes });
      s.consume(q, { handleMessage });
    }
    for (const batch of [[0, 1, 2, 3], [2, 3, 4, 5]]) {
      const { Successful = [] } = await sns.publishBatch({ TopicArn, PublishBatchRequestEntries: batch.map((n) => ({
        Id: `e${n}`, Message: `m${n} <&>`, MessageGroupId: 'product-214', MessageDeduplicationId: `d${n}`,
        MessageAttributes: { business: { DataType: 'String', StringValue: n % 2 ? 'retail' : 'wholesale' } },
      })) });
      deepStrictEqual(Successful.length, 4, 'entries accepted');
    }
    await s.count(all, 6);
    await s.count(retail, 3);
    deepStrictEqual([all, retail], [range(6), [1, 3, 5]].map((list) => list.map((n) => `m${n} <&>`)), 'all, retail');
  },

  // Stricter than AWS promises. A rolling deploy aborts long polls; if the server still gives the
  // next message to the closed connection, its group stalls for a whole visibility timeout.
  async aborted_long_poll_does_not_swallow_the_next_message(s) {
    const q = await s.queue('.fifo'), seen = [];
    const old = s.consume(q, { waitTimeSeconds: 20, handleMessage: into([]) });
    await sleep(1500);
    s.lenient = true; // the abort itself is reported as an error
    old.stop({ abort: true });
    await sleep(1000);
    await send(q, ['a1']);
    await sleep(1000);
    s.consume(q, { handleMessage: into(seen) });
    await s.until(() => seen.length, () => 'the new consumer got nothing', 5);
  },

  async missing_queue_raises_the_typed_error() {
    const error = await sqs.getQueueUrl({ QueueName: `${prefix}-absent` }).catch((e) => e);
    deepStrictEqual([error instanceof QueueDoesNotExist, error.$metadata.httpStatusCode, error.Code],
      [true, 400, 'AWS.SimpleQueueService.NonExistentQueue'], 'typed, status, legacy code');
  },

  async missing_topic_raises_the_typed_error(s) {
    const TopicArn = (await s.topic()).replace('.fifo', '-absent');
    const error = await sns.publish({ TopicArn, Message: 'm' }).catch((e) => e);
    deepStrictEqual([error instanceof NotFoundException, error.$metadata.httpStatusCode], [true, 404], 'typed, status');
  },

  async paginator_lists_every_queue(s) {
    const QueueNamePrefix = `${prefix}-page`, pages = [];
    for (const n of range(5)) s.queues.push((await sqs.createQueue({ QueueName: QueueNamePrefix + n })).QueueUrl);
    for await (const page of paginateListQueues({ client: sqs, pageSize: 2 }, { QueueNamePrefix })) pages.push(page.QueueUrls ?? []);
    deepStrictEqual(pages.flat().sort(), [...s.queues].sort(), 'queues');
    deepStrictEqual(pages.every((page) => page.length <= 2), true, 'pages of at most 2');
  },
};

describe('sqs-consumer', { concurrency: true, timeout: 90_000 }, () => {
  for (const [name, run] of Object.entries(cases)) {
    it(name, async (test) => {
      const scope = new Scope();
      test.after(() => scope.consumers.forEach((consumer) => consumer.stop({ abort: true })));
      await run(scope);
      deepStrictEqual(scope.errors, []);
    });
  }
});

describe('a server with --max-batch', () => {
  it('takes and gives 200 messages in a call', async () => {
    const { QueueUrl } = await sqs.createQueue({ QueueName: `${prefix}-large` });
    await sqs.sendMessageBatch({ QueueUrl, Entries: range(200).map((n) => ({ Id: `${n}`, MessageBody: `${n}` })) });
    const { Messages } = await sqs.receiveMessage({ QueueUrl, MaxNumberOfMessages: 200 });
    deepStrictEqual(Messages.map((it) => Number(it.Body)), range(200));
    const Entries = Messages.map(({ MessageId, ReceiptHandle }) => ({ Id: MessageId, ReceiptHandle }));
    deepStrictEqual((await sqs.deleteMessageBatch({ QueueUrl, Entries })).Successful.length, 200);
  });
});
