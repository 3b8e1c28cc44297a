//! Connects to a bucket with the credentials, region and endpoint that the AWS command line would use.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::BehaviorVersion;
use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileRegionProvider;
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::{BackoffConfig, ClientConfigKey, CredentialProvider, RetryConfig};
use tokio::sync::Mutex;

use crate::error::{Error, ErrorKind, Result};

/// Credentials are renewed this long before they expire, since a retried request is not signed again.
const RENEWAL_MARGIN: Duration = Duration::from_secs(300);

pub(super) async fn connect(bucket: &str) -> Result<AmazonS3> {
    // The default chain would ask the instance metadata service, a slow way to learn nothing on a laptop.
    let region = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new())
        .or_else(ProfileFileRegionProvider::new())
        .or_else("us-east-1");
    let config = aws_config::defaults(BehaviorVersion::latest()).region(region).load().await;

    let mut builder = AmazonS3Builder::from_env()
        .with_bucket_name(bucket)
        .with_retry(RetryConfig {
            backoff: BackoffConfig {
                init_backoff: Duration::from_millis(50),
                max_backoff: Duration::from_secs(3),
                base: 3.0,
            },
            max_retries: 10,
            retry_timeout: Duration::from_secs(180),
        })
        .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "15min")
        .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::ReadTimeout), "2min")
        // Plain HTTP happens only with an endpoint that the user wrote that way.
        .with_allow_http(true);
    if let Some(region) = config.region() {
        builder = builder.with_region(region.as_ref());
    }
    if let Some(endpoint) = config.endpoint_url() {
        builder = builder.with_endpoint(endpoint);
    }
    for key in [AmazonS3ConfigKey::Endpoint, AmazonS3ConfigKey::S3Endpoint] {
        builder.get_config_value(&key).map_or(Ok(()), |endpoint| check_endpoint(&endpoint))?;
    }
    if let Some(chain) = config.credentials_provider() {
        builder = builder.with_credentials(Arc::new(ChainCredentials { chain, cached: Mutex::default() }));
    }
    builder.build().map_err(|error| Error::refused(format!("cannot connect to s3://{bucket}: {error}")))
}

fn check_endpoint(endpoint: &str) -> Result<()> {
    match (url::Url::parse(endpoint), endpoint.parse::<http::Uri>()) {
        (Ok(url), Ok(_)) if ["http", "https"].contains(&url.scheme()) => Ok(()),
        _ => Err(Error::refused(format!("the S3 endpoint {endpoint:?} is not a URL; write it as https://host:port"))),
    }
}

/// The AWS SDK's provider chain, asked again only when its credentials near their end.
#[derive(Debug)]
struct ChainCredentials {
    chain: SharedCredentialsProvider,
    cached: Mutex<Option<Credentials>>,
}

#[async_trait::async_trait]
impl CredentialProvider for ChainCredentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut cached = self.cached.lock().await;
        let is_fresh =
            |credentials: &Credentials| credentials.expiry().is_none_or(|end| end > SystemTime::now() + RENEWAL_MARGIN);
        let credentials = match cached.take().filter(is_fresh) {
            Some(credentials) => credentials,
            None => self.chain.provide_credentials().await.map_err(|error| unusable(&error))?,
        };
        let credentials = cached.insert(credentials);
        let in_headers = [credentials.access_key_id(), credentials.session_token().unwrap_or_default()];
        if let Some(error) = in_headers.iter().find_map(|text| http::HeaderValue::from_str(text).err()) {
            return Err(unusable(&error));
        }
        Ok(Arc::new(AwsCredential {
            key_id: credentials.access_key_id().to_owned(),
            secret_key: credentials.secret_access_key().to_owned(),
            token: credentials.session_token().map(str::to_owned),
        }))
    }
}

fn unusable(error: &dyn std::error::Error) -> object_store::Error {
    let cause = error.source().unwrap_or(error).to_string();
    let message = format!(
        "no usable credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE ({})",
        cause.lines().next().unwrap_or_default()
    );
    object_store::Error::Generic { store: "S3", source: Box::new(Error::new(ErrorKind::Denied, message)) }
}
