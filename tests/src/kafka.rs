//! A Kafka cluster: librdkafka's mock over TCP, or the real one that `LAKEWIRE_KAFKA` names.

use std::env;
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::Headers;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::{PATIENCE, block_on};

pub struct Kafka {
    producer: BaseProducer,
    pub servers: String,
    /// Tests that need to break the cluster ask for the mock, and so always have it.
    pub mock: Option<MockCluster<'static, DefaultProducerContext>>,
}

fn config(servers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", servers).set("enable.metrics.push", "false");
    config
}

impl Kafka {
    pub fn start() -> Self {
        env::var("LAKEWIRE_KAFKA").map_or_else(|_| Self::mock(), |servers| Self::at(servers, None))
    }

    pub fn mock() -> Self {
        let mock = MockCluster::new(2).expect("start the mock cluster");
        Self::at(mock.bootstrap_servers(), Some(mock))
    }

    fn at(servers: String, mock: Option<MockCluster<'static, DefaultProducerContext>>) -> Self {
        Self {
            producer: config(&servers).set("enable.idempotence", "true").create().expect("create a producer"),
            servers,
            mock,
        }
    }

    /// A topic with a name of its own, since a real broker is shared.
    pub fn topic(&self, partitions: i32) -> String {
        let name = format!("t{:016x}", rand::random::<u64>());
        self.create(&name, partitions);
        name
    }

    pub fn create(&self, topic: &str, partitions: i32) {
        let Some(mock) = &self.mock else {
            let admin: AdminClient<_> = config(&self.servers).create().expect("create an admin client");
            let created =
                block_on(admin.create_topics(
                    [&NewTopic::new(topic, partitions, TopicReplication::Fixed(1))],
                    &AdminOptions::new(),
                ));
            return drop(created.expect("ask for a topic").remove(0).expect("create a topic"));
        };
        mock.create_topic(topic, partitions, 1).expect("create a topic");
    }

    pub fn send(&self, record: BaseRecord<'_, str, str>) {
        self.producer
            .send(record)
            .map_err(|(cause, _)| cause)
            .and_then(|()| self.producer.flush(PATIENCE))
            .expect("send a record");
    }

    pub fn send_values(&self, topic: &str, partition: i32, values: impl IntoIterator<Item = impl ToString>) {
        for value in values {
            let value = value.to_string();
            self.producer
                .send(BaseRecord::<str, str>::to(topic).partition(partition).payload(&value))
                .map_err(|(cause, _)| cause)
                .expect("send a record");
        }
        self.producer.flush(PATIENCE).expect("deliver the records");
    }

    /// Each record of a partition as `key|value`, followed by `|name=value` for each header.
    pub fn records(&self, topic: &str, partition: i32) -> Vec<String> {
        let consumer: BaseConsumer = config(&self.servers)
            .set("group.id", "tests")
            .set("enable.partition.eof", "true")
            .set("enable.auto.commit", "false")
            .set("fetch.wait.max.ms", "10")
            .create()
            .expect("create a consumer");
        let mut assigned = TopicPartitionList::new();
        assigned
            .add_partition_offset(topic, partition, Offset::Beginning)
            .and_then(|()| consumer.assign(&assigned))
            .expect("assign a partition");
        let text =
            |bytes: Option<&[u8]>| bytes.map_or("NULL".into(), |bytes| String::from_utf8_lossy(bytes).into_owned());
        let next = || match consumer.poll(Duration::from_secs(60)).expect("the broker answers") {
            Err(KafkaError::PartitionEOF(_)) => None,
            message => {
                let message = message.expect("read a record");
                let headers = message
                    .headers()
                    .into_iter()
                    .flat_map(Headers::iter)
                    .map(|header| format!("|{}={}", header.key, text(header.value)));
                Some(format!("{}|{}{}", text(message.key()), text(message.payload()), headers.collect::<String>()))
            }
        };
        std::iter::from_fn(next).collect()
    }
}
