//! Kafka, through librdkafka. Offsets are Lakewire's to keep, so no consumer joins a group or commits.

mod consume;
mod offsets;
mod produce;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::{Duration, Instant};

use lakewire_syntax::{HIDDEN, is_secret};
use lakewire_values::{Error, SqlState, error};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};

pub(crate) use consume::read;
pub(crate) use offsets::{Span, stream_spans, whole_spans};
pub(crate) use produce::Producer;

/// How long a broker may be silent, unless `kafka.socket.timeout.ms` says otherwise.
const PATIENCE: Duration = Duration::from_secs(30);

type Settings = BTreeMap<String, String>;

fn client_config(defaults: &[(&str, &str)], settings: &Settings) -> ClientConfig {
    let mut config = ClientConfig::new();
    let common = [("client.id", "lakewire"), ("enable.metrics.push", "false")];
    for (name, value) in common
        .iter()
        .chain(defaults)
        .copied()
        .chain(settings.iter().map(|(name, value)| (name.as_str(), value.as_str())))
    {
        config.set(name, value);
    }
    config.set_log_level(RDKafkaLogLevel::Error);
    config
}

fn consumer_config(settings: &Settings) -> ClientConfig {
    let defaults = [
        ("isolation.level", "read_committed"),
        // librdkafka wants one even to read partitions that it is assigned.
        ("group.id", "lakewire"),
        ("enable.auto.commit", "false"),
        ("enable.auto.offset.store", "false"),
        ("enable.partition.eof", "true"),
        ("auto.offset.reset", "error"),
        ("fetch.wait.max.ms", "20"),
        ("fetch.queue.backoff.ms", "10"),
    ];
    client_config(&defaults, settings)
}

fn producer_config(settings: &Settings) -> ClientConfig {
    let timeout = patience(settings).as_millis().to_string();
    // Java's partitioner, so that a key goes where other producers send it.
    let defaults = [
        ("enable.idempotence", "true"),
        ("partitioner", "murmur2_random"),
        ("queue.buffering.max.kbytes", "65536"),
        ("message.timeout.ms", &timeout),
    ];
    client_config(&defaults, settings)
}

fn patience(settings: &Settings) -> Duration {
    settings.get("socket.timeout.ms").and_then(|millis| millis.parse().ok()).map_or(PATIENCE, Duration::from_millis)
}

/// What a client has said beside its calls' results, which tell little more than that they timed out.
#[derive(Default)]
struct Complaints {
    secrets: Vec<String>,
    servers: String,
    latest: Mutex<Option<String>>,
    /// The first record that a broker would not take.
    undelivered: Mutex<Option<KafkaError>>,
}

impl Complaints {
    fn new(settings: &Settings) -> Self {
        let secrets = settings.iter().filter(|(name, value)| !value.is_empty() && is_secret(&format!("kafka.{name}")));
        let servers = settings.get("bootstrap.servers").cloned().unwrap_or_default();
        Self { secrets: secrets.map(|(_, value)| value.clone()).collect(), servers, ..Self::default() }
    }

    fn without_secrets(&self, text: impl Display) -> String {
        self.secrets.iter().fold(text.to_string(), |text, secret| text.replace(secret, HIDDEN))
    }

    fn failure(&self, action: impl Display, cause: impl Display) -> Error {
        let complaint = self.latest.lock().as_ref().map(|complaint| format!(" ({complaint})")).unwrap_or_default();
        let cause = self.without_secrets(format_args!("{cause}{complaint}"));
        Error::new(SqlState::IoError, format!("could not {action} at the Kafka servers {}: {cause}", self.servers))
    }

    fn refusal(&self, cause: KafkaError) -> Error {
        match cause {
            KafkaError::ClientConfig(_, reason, name, _) => {
                error!(InvalidParameterValue, "option kafka.{name}: {}", self.without_secrets(reason))
            }
            other => {
                error!(InvalidParameterValue, "the kafka.* options cannot be used: {}", self.without_secrets(other))
            }
        }
    }
}

impl ClientContext for Complaints {
    fn log(&self, _: RDKafkaLogLevel, _: &str, message: &str) {
        *self.latest.lock() = Some(message.split_once("]: ").map_or(message, |(_, message)| message).to_owned());
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if !matches!(
            error.rdkafka_error_code(),
            Some(RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::PartitionEOF)
        ) {
            *self.latest.lock() = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for Complaints {}

/// Tells when a broker has been silent for too long.
struct Deadline {
    patience: Duration,
    since: Instant,
}

impl Deadline {
    fn new(settings: &Settings) -> Self {
        Self { patience: patience(settings), since: Instant::now() }
    }

    fn renew(&mut self) {
        self.since = Instant::now();
    }

    fn has_passed(&self) -> bool {
        self.since.elapsed() > self.patience
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mock cluster has no SASL or TLS and shows aborted records, so these are read back from librdkafka itself.
    #[test]
    fn clients_get_the_settings_that_the_promises_rest_on() {
        let given = [
            ("security.protocol", "sasl_ssl"),
            ("sasl.mechanism", "SCRAM-SHA-256"),
            ("sasl.username", "u"),
            ("sasl.password", "p"),
            ("ssl.ca.location", "/ca.pem"),
        ];
        let settings = Settings::from(given.map(|(name, value)| (name.to_owned(), value.to_owned())));
        for (config, own) in [
            (consumer_config(&settings), [("isolation.level", "read_committed"), ("enable.auto.commit", "false")]),
            (producer_config(&settings), [("enable.idempotence", "true"), ("request.required.acks", "-1")]),
        ] {
            let native = config.create_native_config().unwrap();
            for (name, value) in given.into_iter().chain(own) {
                assert_eq!(native.get(name).unwrap(), value, "{name}");
            }
        }
    }
}
