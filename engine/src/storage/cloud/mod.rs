//! Object stores, set up from a storage credential, or else from the usual environment variables.
//!
//! Given no credentials, each client would ask the machine's metadata service for some. That is done only where it is
//! switched on. Otherwise requests go unsigned, which suits public data.

mod keys;
mod transport;
mod upload;

use std::collections::{BTreeMap, HashMap};
use std::env;
use std::path::Path;
use std::sync::Arc;

use lakewire_catalog::{Body, Root, Secrets, expect_unsealed, split_url};
use lakewire_values::{Error, Result, SqlState, error};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{ClientConfigKey, ObjectStore};
use parking_lot::Mutex;

pub(crate) use keys::UNNAMEABLE;
pub(crate) use transport::OpenAttempts;
pub(crate) use upload::upload;

use self::transport::{Connector, resumptions};

pub(crate) struct Cloud {
    instance_credentials: bool,
    buckets: Mutex<HashMap<Access, Arc<dyn ObjectStore>>>,
}

/// The part of a URL up to its path, and the storage credential that it is reached with.
type Access = (String, Option<Secrets>);

impl Cloud {
    pub fn new(instance_credentials: bool) -> Self {
        Self { instance_credentials, buckets: Mutex::default() }
    }

    /// That of a URL's bucket, with the credential of the external location that covers it. `None` is the local disk.
    pub fn store_at(&self, root: &Root, url: &str) -> Result<Option<Arc<dyn ObjectStore>>> {
        self.store_with(credential_at(root, url), url)
    }

    pub fn store_with(&self, credential: Option<&Secrets>, url: &str) -> Result<Option<Arc<dyn ObjectStore>>> {
        split_url(url).map(|(bucket, _)| self.store(bucket, credential)).transpose()
    }

    fn store(&self, bucket: &str, credential: Option<&Secrets>) -> Result<Arc<dyn ObjectStore>> {
        let access = (bucket.to_owned(), credential.cloned());
        if let Some(store) = self.buckets.lock().get(&access) {
            return Ok(store.clone());
        }
        credential.iter().flat_map(|secrets| secrets.0.values()).try_for_each(|value| expect_unsealed(value))?;
        let store = match credential {
            // The cause may quote a setting.
            Some(secrets) => connect_with(bucket, secrets)
                .map_err(|_| error!(InvalidParameterValue, "cannot use \"{bucket}\" with its storage credential"))?,
            None => self
                .connect(bucket)
                .map_err(|cause| error!(InvalidParameterValue, "cannot use \"{bucket}\": {cause}"))?,
        };
        Ok(self.buckets.lock().entry(access).or_insert(store).clone())
    }

    fn connect(&self, bucket: &str) -> object_store::Result<Arc<dyn ObjectStore>> {
        let is_unsigned = |has_credentials: bool| !has_credentials && !self.instance_credentials;
        Ok(match bucket.split_once("://").map(|(scheme, _)| scheme) {
            Some("s3" | "s3a") => {
                use object_store::aws::AmazonS3ConfigKey as Key;
                let mut builder = AmazonS3Builder::from_env()
                    .with_url(bucket)
                    .with_retry(resumptions())
                    .with_http_connector(Connector);
                let has = |keys: &[Key]| keys.iter().all(|key| builder.get_config_value(key).is_some());
                let unsigned = is_unsigned(has(&[Key::AccessKeyId]) || has(&[Key::WebIdentityTokenFile, Key::RoleArn]));
                let endpoint =
                    env::var("AWS_ENDPOINT_URL_S3").ok().or_else(|| builder.get_config_value(&Key::Endpoint));
                if endpoint.is_some_and(|endpoint| endpoint.starts_with("http://")) {
                    builder = builder.with_allow_http(true);
                }
                Arc::new(if unsigned { builder.with_skip_signature(true) } else { builder }.build()?)
            }
            Some("gs") => {
                use object_store::gcp::GoogleConfigKey as Key;
                let builder = GoogleCloudStorageBuilder::from_env()
                    .with_url(bucket)
                    .with_retry(resumptions())
                    .with_http_connector(Connector);
                let keys = [Key::ServiceAccount, Key::ServiceAccountKey, Key::ApplicationCredentials];
                let has_login = env::var_os("HOME").is_some_and(|home| {
                    Path::new(&home).join(".config/gcloud/application_default_credentials.json").exists()
                });
                let unsigned = is_unsigned(has_login || keys.iter().any(|key| builder.get_config_value(key).is_some()));
                Arc::new(if unsigned { builder.with_skip_signature(true) } else { builder }.build()?)
            }
            _ => {
                use object_store::azure::AzureConfigKey as Key;
                let builder = MicrosoftAzureBuilder::from_env()
                    .with_url(bucket)
                    .with_retry(resumptions())
                    .with_http_connector(Connector);
                let has = |keys: &[Key]| keys.iter().all(|key| builder.get_config_value(key).is_some());
                let ways: [&[Key]; 5] = [
                    &[Key::AccessKey],
                    &[Key::SasKey],
                    &[Key::Token],
                    &[Key::ClientId, Key::AuthorityId, Key::ClientSecret],
                    &[Key::ClientId, Key::AuthorityId, Key::FederatedTokenFile],
                ];
                let is_on =
                    |key: &Key| builder.get_config_value(key).is_some_and(|value| value.eq_ignore_ascii_case("true"));
                let unsigned =
                    is_unsigned(ways.into_iter().any(has) || [Key::UseAzureCli, Key::UseEmulator].iter().any(is_on));
                Arc::new(if unsigned { builder.with_skip_signature(true) } else { builder }.build()?)
            }
        })
    }
}

/// That of the external location that covers the URL.
pub(crate) fn credential_at<'r>(root: &'r Root, url: &str) -> Option<&'r Secrets> {
    let Body::ExternalLocation(location) = &root.location_of(url)?.0.body else { return None };
    if let Body::StorageCredential(secrets) = &root.get(location.credential?)?.body { Some(secrets) } else { None }
}

/// A client with these settings. Of the server's environment it takes only the timeout, and never the machine's identity.
fn connect_with(bucket: &str, Secrets(settings): &Secrets) -> object_store::Result<Arc<dyn ObjectStore>> {
    fn known<'s, K: std::str::FromStr>(
        settings: &'s BTreeMap<String, String>,
        names: &'s [&str],
    ) -> impl Iterator<Item = (K, &'s String)> {
        names.iter().filter_map(|name| Some((name.parse().ok()?, settings.get(*name)?)))
    }
    let lacks = |names: &[&str]| names.iter().all(|name| !settings.contains_key(*name));
    let allows_http = settings.get("endpoint").is_some_and(|endpoint| endpoint.starts_with("http://"));
    Ok(match bucket.split_once("://").map(|(scheme, _)| scheme) {
        Some("s3" | "s3a") => {
            let given = known(settings, &["access_key_id", "secret_access_key", "session_token", "region", "endpoint"]);
            let builder = given.fold(AmazonS3Builder::new(), |builder, (key, value)| builder.with_config(key, value));
            let mut builder = builder.with_allow_http(allows_http).with_skip_signature(lacks(&["access_key_id"]));
            if let Ok(timeout) = env::var("AWS_TIMEOUT") {
                builder = builder.with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), timeout);
            }
            Arc::new(builder.with_url(bucket).with_retry(resumptions()).with_http_connector(Connector).build()?)
        }
        Some("gs") => {
            let builder = GoogleCloudStorageBuilder::new()
                .with_url(bucket)
                .with_retry(resumptions())
                .with_http_connector(Connector);
            let key = settings.get("service_account_key");
            Arc::new(
                key.into_iter()
                    .fold(builder, |builder, key| builder.with_service_account_key(key))
                    .with_skip_signature(key.is_none())
                    .build()?,
            )
        }
        _ => {
            let given =
                known(settings, &["account_key", "sas_token", "client_id", "client_secret", "tenant_id", "endpoint"]);
            let builder =
                given.fold(MicrosoftAzureBuilder::new(), |builder, (key, value)| builder.with_config(key, value));
            let builder = builder.with_allow_http(allows_http).with_skip_signature(lacks(&[
                "account_key",
                "sas_token",
                "client_secret",
            ]));
            Arc::new(builder.with_url(bucket).with_retry(resumptions()).with_http_connector(Connector).build()?)
        }
    })
}

pub(crate) fn store_failure(action: impl std::fmt::Display, cause: &object_store::Error) -> Error {
    if let object_store::Error::Generic { source, .. } = cause
        && let Some(own) = source.downcast_ref::<Error>()
    {
        return own.clone();
    }
    let state =
        if matches!(cause, object_store::Error::NotFound { .. }) { SqlState::UndefinedFile } else { SqlState::IoError };
    let cause = without_queries(&cause.to_string());
    // Of a server's XML, only the message is for people.
    let message =
        cause.split_once("<Message>").and_then(|(_, rest)| rest.split_once("</Message>")).map(|(message, _)| message);
    let cause = cause
        .split_once("<?xml")
        .zip(message)
        .map_or(cause.clone(), |((start, _), message)| format!("{start}{message}"));
    let error = Error::new(state, format!("could not {action}: {cause}"));
    match cause.contains("401 Unauthorized") || cause.contains("403 Forbidden") {
        true => {
            error.with_hint("Check the storage credential of the path's external location. Without one, the server uses the credentials in its environment, or those of --instance-credentials.")
        }
        false => error,
    }
}

/// The query of a request's URL may hold a shared access signature.
fn without_queries(message: &str) -> String {
    let words = message
        .split(' ')
        .map(|word| word.split_once('?').filter(|_| word.contains("://")).map_or(word, |(url, _)| url));
    words.collect::<Vec<_>>().join(" ")
}
