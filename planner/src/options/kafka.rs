//! The arguments of `read_kafka`, and the settings of a Kafka client, checked.

use std::collections::BTreeMap;
use std::fmt;

use lakewire_values::json::{self, Kind, Node};
use lakewire_values::{Error, Field, Result, Type, bail, error};

use super::{Options, invalid};

pub(crate) const BROKERS: &str = "bootstrap.servers";

/// Keeps a batch within memory where `maxOffsetsPerTrigger` is not given.
const BATCH_RECORDS: u64 = 1_000_000;

#[derive(Clone, PartialEq)]
pub struct KafkaRead {
    /// Under librdkafka's names.
    pub client: BTreeMap<String, String>,
    pub subscription: Subscription,
    pub start: KafkaPosition,
    pub end: KafkaPosition,
    pub fail_on_data_loss: bool,
    pub include_headers: bool,
    pub batch_records: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Subscription {
    Topics(Vec<String>),
    Pattern(String),
    Partitions(Vec<(String, i32)>),
}

/// Times are milliseconds since the Unix epoch.
#[derive(Clone, Debug, PartialEq)]
pub enum KafkaPosition {
    Earliest,
    Latest,
    Time(i64),
    /// For each partition. An offset of -2 is the earliest, and -1 the latest.
    Offsets(BTreeMap<(String, i32), i64>),
    Times(BTreeMap<(String, i32), i64>),
}

/// Java's names for what librdkafka calls otherwise. Key stores and trust stores must be PEM.
const JAVA_SETTINGS: &[(&str, &str)] = &[
    ("ssl.truststore.location", "ssl.ca.location"),
    ("ssl.truststore.certificates", "ssl.ca.pem"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
    ("max.request.size", "message.max.bytes"),
];

/// Lakewire's promises rest on the first few, and the others would have the server run a program.
#[rustfmt::skip]
const RESERVED_SETTINGS: &[&str] = &[
    "auto.offset.reset", "enable.auto.commit", "enable.auto.offset.store", "enable.idempotence", "enable.partition.eof",
    "delivery.report.only.error", "transactional.id", "debug", "plugin.library.paths", "sasl.kerberos.kinit.cmd",
    "ssl.engine.location", "ssl.providers",
];

impl KafkaRead {
    pub(crate) fn new(client: BTreeMap<String, String>, mut options: Options, stream: bool) -> Result<Self> {
        let topics =
            |list: String| Subscription::Topics(list.split(',').map(|topic| topic.trim().to_owned()).collect());
        let subscriptions = [
            options.text("subscribe").map(topics),
            options.text("subscribePattern").map(Subscription::Pattern),
            options.parsed("assign", assignment)?.map(Subscription::Partitions),
        ];
        let Ok([subscription]) = <[_; 1]>::try_from(Vec::from_iter(subscriptions.into_iter().flatten())) else {
            bail!(InvalidParameterValue, "read_kafka takes exactly one of subscribe, subscribePattern and assign");
        };
        let (others, kind): (&[_], _) = match stream {
            true => (&["endingOffsets", "endingOffsetsByTimestamp", "endingTimestamp"], "a batch"),
            false => (&["maxOffsetsPerTrigger"], "a stream"),
        };
        options.refuse(others, |name| error!(InvalidParameterValue, "option {name} is only for {kind}"))?;
        let start = position(&mut options, ["startingTimestamp", "startingOffsetsByTimestamp", "startingOffsets"])?;
        let end = position(&mut options, ["endingTimestamp", "endingOffsetsByTimestamp", "endingOffsets"])?;
        if !stream && start == Some(KafkaPosition::Latest) || end == Some(KafkaPosition::Earliest) {
            bail!(InvalidParameterValue, "a batch can neither start at the latest offsets nor end at the earliest");
        }
        let read = Self {
            client,
            subscription,
            start: start.unwrap_or(if stream { KafkaPosition::Latest } else { KafkaPosition::Earliest }),
            end: end.unwrap_or(KafkaPosition::Latest),
            fail_on_data_loss: options.flag("failOnDataLoss", true)?,
            include_headers: options.flag("includeHeaders", false)?,
            batch_records: options.number("maxOffsetsPerTrigger", 1)?.unwrap_or(BATCH_RECORDS),
        };
        options
            .finish(&["groupIdPrefix", "minPartitions", "minOffsetsPerTrigger", "startingOffsetsByTimestampStrategy"])
            .map(|()| read)
    }

    /// Its topics, as lineage names them.
    pub(crate) fn urls(&self) -> Vec<String> {
        let topics = match &self.subscription {
            Subscription::Topics(topics) => topics.iter().collect(),
            Subscription::Pattern(pattern) => vec![pattern],
            Subscription::Partitions(partitions) => partitions.iter().map(|(topic, _)| topic).collect(),
        };
        topics.into_iter().map(|topic| topic_url(&self.client, topic)).collect()
    }

    pub fn columns(&self) -> Vec<Field> {
        let columns = [
            ("key", Type::Bytea),
            ("value", Type::Bytea),
            ("topic", Type::Text),
            ("partition", Type::Int4),
            ("offset", Type::Int8),
            ("timestamp", Type::TIMESTAMPTZ),
            ("timestampType", Type::Int4),
        ];
        let headers = self.include_headers.then(|| ("headers", headers_type()));
        columns.into_iter().chain(headers).map(|(name, ty)| Field::new(name, ty)).collect()
    }
}

/// Without the client's settings, which may be secret.
impl fmt::Debug for KafkaRead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.subscription.fmt(f)
    }
}

pub(crate) fn topic_url(client: &BTreeMap<String, String>, topic: &str) -> String {
    format!("kafka://{}/{topic}", client.get(BROKERS).map_or("", String::as_str))
}

pub(crate) fn headers_type() -> Type {
    Type::Struct(vec![Field::new("key", Type::Text), Field::new("value", Type::Bytea)]).array()
}

/// The first of the three ways to say it that is given.
fn position(options: &mut Options, [time, times, offsets]: [&'static str; 3]) -> Result<Option<KafkaPosition>> {
    let named = |value: &str| match value.trim().to_lowercase().as_str() {
        "earliest" => Ok(KafkaPosition::Earliest),
        "latest" => Ok(KafkaPosition::Latest),
        _ => by_partition(value, -2).map(KafkaPosition::Offsets),
    };
    let time = options.number(time, 0)?.map(KafkaPosition::Time);
    let times = options.parsed(times, |value| by_partition(value, 0))?.map(KafkaPosition::Times);
    Ok(time.or(times).or(options.parsed(offsets, named)?))
}

/// Applies `read` to each member of a JSON object whose values are all of one kind.
fn by_topic<T>(text: &str, kind: Kind, read: impl Fn(&str, Node<'_>) -> Option<Vec<T>>) -> Option<Vec<T>> {
    let object = json::validate(text).ok().map(|()| Node::new(text)).filter(|node| node.kind() == Kind::Object)?;
    let topics = object
        .members()
        .map(|member| member.ok().filter(|(_, node)| node.kind() == kind).and_then(|(topic, node)| read(&topic, node)));
    Some(topics.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
}

fn by_partition(text: &str, least: i64) -> Result<BTreeMap<(String, i32), i64>> {
    let entries = by_topic(text, Kind::Object, |topic, partitions| {
        let entry = |(partition, number): (std::borrow::Cow<str>, Node)| {
            Some((
                (topic.to_owned(), partition.parse().ok()?),
                number.as_str().parse().ok().filter(|number| *number >= least)?,
            ))
        };
        partitions.members().map(|member| member.ok().and_then(entry)).collect()
    });
    entries.map(BTreeMap::from_iter).ok_or_else(|| invalid(text, r#"JSON such as {"topic": {"0": 23, "1": 45}}"#))
}

fn assignment(text: &str) -> Result<Vec<(String, i32)>> {
    let partitions = by_topic(text, Kind::Array, |topic, partitions| {
        partitions.elements().map(|partition| Some((topic.to_owned(), partition.as_str().parse().ok()?))).collect()
    });
    partitions.ok_or_else(|| invalid(text, r#"JSON such as {"topic": [0, 1]}"#))
}

/// The `kafka.*` options as librdkafka takes them. No error quotes a value, since it may be secret.
pub(crate) fn client_settings(options: &mut Options) -> Result<BTreeMap<String, String>> {
    options.alias("bootstrapServers", "kafka.bootstrap.servers")?;
    let mut client = options.prefixed("kafka.");
    if client.get(BROKERS).is_none_or(|servers| servers.trim().is_empty()) {
        bail!(InvalidParameterValue, "the option kafka.bootstrap.servers, or bootstrapServers, is needed");
    }
    if let Some(name) = RESERVED_SETTINGS.iter().find(|name| client.contains_key(**name)) {
        bail!(InvalidParameterValue, "option kafka.{name} cannot be set");
    }
    for store in ["ssl.truststore.type", "ssl.keystore.type"] {
        let is_readable = |kind: &str| {
            kind.eq_ignore_ascii_case("pem") || store.contains("key") && kind.eq_ignore_ascii_case("pkcs12")
        };
        if client.remove(store).is_some_and(|kind| !is_readable(&kind)) {
            return Err(Error::unsupported(format!("this kafka.{store}")).with_hint("Convert the store to PEM."));
        }
    }
    for (java, native) in JAVA_SETTINGS {
        client.remove(*java).map(|value| client.insert((*native).to_owned(), value));
    }
    if let Some(check) = client.get_mut("ssl.endpoint.identification.algorithm").filter(|check| check.is_empty()) {
        *check = "none".into();
    }
    if let Some(jaas) = client.remove("sasl.jaas.config") {
        for name in ["username", "password"] {
            let value = jaas_value(&jaas, name)
                .ok_or_else(|| error!(InvalidParameterValue, "option kafka.sasl.jaas.config has no {name}"))?;
            client.insert(format!("sasl.{name}"), value);
        }
    }
    Ok(client)
}

/// The value in `… name="value" …;`, whose quotes may be of either kind, or absent.
fn jaas_value(jaas: &str, wanted: &str) -> Option<String> {
    let mut rest = jaas;
    loop {
        let (before, after) = rest.split_once('=')?;
        let mut letters = after.trim_start().chars();
        let quote = letters.clone().next().filter(|first| matches!(first, '"' | '\''));
        quote.and_then(|_| letters.next());
        let mut value = String::new();
        while let Some(letter) = letters
            .next()
            .filter(|letter| quote.map_or(!letter.is_whitespace() && *letter != ';', |quote| *letter != quote))
        {
            value.extend(if letter == '\\' { letters.next() } else { Some(letter) });
        }
        if before.split_whitespace().next_back() == Some(wanted) {
            return Some(value);
        }
        rest = letters.as_str();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(given: &[(&str, &str)]) -> Result<BTreeMap<String, String>> {
        let pairs =
            given.iter().chain(&[("bootstrapServers", "b")]).map(|(name, value)| (name.to_string(), value.to_string()));
        client_settings(&mut Options::new("a test", pairs)?)
    }

    #[test]
    fn the_settings_of_javas_client_become_librdkafkas() {
        let given = [
            (
                "kafka.sasl.jaas.config",
                r#"ScramLoginModule required serviceName=x username = 'a b' password="p=\"; x";"#,
            ),
            ("kafka.ssl.truststore.type", "PEM"),
            ("kafka.ssl.truststore.location", "/ca.pem"),
            ("kafka.ssl.endpoint.identification.algorithm", ""),
        ];
        let expected = [
            ("bootstrap.servers", "b"),
            ("sasl.password", r#"p="; x"#),
            ("sasl.username", "a b"),
            ("ssl.ca.location", "/ca.pem"),
            ("ssl.endpoint.identification.algorithm", "none"),
        ];
        assert_eq!(settings(&given).unwrap(), expected.map(|(name, value)| (name.to_owned(), value.to_owned())).into());
        assert!(settings(&[("kafka.ssl.truststore.type", "JKS")]).is_err());
        assert!(settings(&[("kafka.plugin.library.paths", "x")]).is_err());
    }
}
