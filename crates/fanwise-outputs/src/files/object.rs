//! S3 or Azure Blob Storage as a store of files.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::azure::{AzureAuthorizer, AzureCredentialProvider, MicrosoftAzureBuilder};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpRequestBody, HttpResponse, HttpService,
};
use object_store::path::Path;
use object_store::{
    ClientOptions, Error as Failure, ObjectStore, ObjectStoreExt, PutMode, RetryConfig,
    StaticCredentialProvider, UpdateVersion,
};
use reqwest::{Method, StatusCode};

use super::bucket::{Account, Bucket};
use super::store::{Store, Version, progress_has_changed};
use crate::Error;

pub(super) struct RemoteStore {
    objects: Box<dyn ObjectStore>,
    prefix: Path,
    container: Option<Container>,
}

impl RemoteStore {
    /// Each builder gets credentials, without which it would ask the cloud's metadata service for the machine's.
    pub fn new(
        Bucket {
            prefix,
            endpoint,
            account,
        }: Bucket,
    ) -> Result<Self, Error> {
        let http = Http(endpoint.client()?);
        // The job retries, and shows why.
        let retry = RetryConfig {
            max_retries: 0,
            ..RetryConfig::default()
        };
        let mut container = None;
        let objects: Box<dyn ObjectStore> = match account {
            Account::S3 { region, credential } => Box::new(
                AmazonS3Builder::new()
                    .with_credentials(Arc::new(StaticCredentialProvider::new(credential)))
                    .with_endpoint(endpoint.as_str())
                    .with_region(region)
                    .with_bucket_name(prefix.bucket)
                    .with_http_connector(http)
                    .with_retry(retry)
                    .build()
                    .map_err(explain)?,
            ),
            Account::Azure { name, credential } => {
                let url = format!("{}/{}", endpoint.as_str(), prefix.bucket);
                let credentials = Arc::new(StaticCredentialProvider::new(credential));
                container = Some(Container {
                    url: url.parse().map_err(Error::unavailable)?,
                    account: name.clone(),
                    credentials: credentials.clone(),
                    http: http.clone(),
                });
                let builder = MicrosoftAzureBuilder::new()
                    .with_credentials(credentials)
                    .with_endpoint(endpoint.as_str().into())
                    .with_account(name)
                    .with_container_name(prefix.bucket)
                    .with_http_connector(http)
                    .with_retry(retry);
                Box::new(builder.build().map_err(explain)?)
            }
        };
        Ok(Self {
            objects,
            prefix: prefix.path,
            container,
        })
    }

    fn path(&self, name: &str) -> Path {
        self.prefix
            .parts()
            .chain(name.split('/').map(Into::into))
            .collect()
    }
}

#[async_trait]
impl Store for RemoteStore {
    async fn get(&self, name: &str) -> Result<Option<(Bytes, Version)>, Error> {
        let object = match self.objects.get(&self.path(name)).await {
            Err(Failure::NotFound { .. }) => return Ok(None),
            outcome => outcome.map_err(explain)?,
        };
        let version = version(object.meta.e_tag.clone())?;
        Ok(Some((object.bytes().await.map_err(explain)?, version)))
    }

    async fn put(&self, name: &str, content: Bytes) -> Result<(), Error> {
        self.objects
            .put(&self.path(name), content.into())
            .await
            .map(drop)
            .map_err(explain)
    }

    async fn replace(
        &self,
        name: &str,
        old: Option<&Version>,
        content: Bytes,
    ) -> Result<Version, Error> {
        let mode = old.map_or(PutMode::Create, |Version(e_tag)| {
            PutMode::Update(UpdateVersion {
                e_tag: Some(e_tag.clone()),
                version: None,
            })
        });
        match self
            .objects
            .put_opts(&self.path(name), content.into(), mode.into())
            .await
        {
            Err(Failure::Precondition { .. } | Failure::AlreadyExists { .. }) => {
                Err(progress_has_changed())
            }
            outcome => version(outcome.map_err(explain)?.e_tag),
        }
    }

    /// By a second upload, since Azure's copy shows the new blob before it is whole.
    async fn publish(
        &self,
        staged: &str,
        name: &str,
        mut content: Option<Bytes>,
    ) -> Result<(), Error> {
        if content.is_none() {
            content = self.get(staged).await?.map(|(content, _)| content);
        }
        // Another session has published it meanwhile.
        let Some(content) = content else {
            return Ok(());
        };
        let path = self.path(name);
        // Replacing it would announce the file to its readers a second time.
        match self
            .objects
            .put_opts(&path, content.into(), PutMode::Create.into())
            .await
        {
            // S3 also answers so while another upload is under way, which may yet fail.
            Err(Failure::AlreadyExists { .. } | Failure::Precondition { .. }) => {
                self.objects.head(&path).await.map(drop)
            }
            outcome => outcome.map(drop),
        }
        .map_err(explain)?;
        self.delete(staged).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>, Error> {
        let listed = self
            .objects
            .list_with_delimiter(Some(&self.path(folder)))
            .await;
        let objects = listed.map_err(explain)?.objects;
        let names = objects.iter().filter_map(|it| it.location.filename());
        Ok(names.map(|name| format!("{folder}/{name}")).collect())
    }

    async fn delete(&self, name: &str) -> Result<(), Error> {
        if let Some(container) = &self.container {
            return container.delete(&self.path(name)).await;
        }
        match self.objects.delete(&self.path(name)).await {
            Err(Failure::NotFound { .. }) => Ok(()),
            outcome => outcome.map_err(explain),
        }
    }
}

/// Deletes a blob by a plain request. The library sends even one as a batch, which Azurite fails under a shared access
/// signature.
struct Container {
    url: url::Url,
    account: String,
    credentials: AzureCredentialProvider,
    http: Http,
}

impl Container {
    async fn delete(&self, path: &Path) -> Result<(), Error> {
        let (mut url, mut request) = (self.url.clone(), HttpRequest::new(HttpRequestBody::empty()));
        url.path_segments_mut()
            .expect("an HTTP URL has a path")
            .extend(path.parts());
        *request.uri_mut() = url.as_str().parse().map_err(Error::unavailable)?;
        *request.method_mut() = Method::DELETE;
        let credential = self.credentials.get_credential().await.map_err(explain)?;
        AzureAuthorizer::new(&credential, &self.account).authorize(&mut request);
        let response = self.http.call(request).await;
        match response.map_err(|it| Error::caused_by(&it))?.status() {
            status if status.is_success() || status == StatusCode::NOT_FOUND => Ok(()),
            status => Err(Error::unavailable(format!(
                "cannot delete a blob: {status}"
            ))),
        }
    }
}

fn version(e_tag: Option<String>) -> Result<Version, Error> {
    e_tag
        .map(Version)
        .ok_or_else(|| Error::unavailable("the store gives no ETag"))
}

/// Leaves out the library's account of the request, whose URL may hold a signature.
fn explain(error: Failure) -> Error {
    let error: &(dyn std::error::Error + 'static) = &error;
    let mut causes = std::iter::successors(Some(error), |it| it.source());
    let cause = causes.find(|it| !it.to_string().contains("Error performing "));
    cause.map_or_else(|| Error::unavailable("a request failed"), Error::caused_by)
}

/// The client that [`Endpoint`](crate::endpoint::Endpoint) made, in place of the library's own.
#[derive(Clone, Debug)]
struct Http(reqwest::Client);

impl HttpConnector for Http {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Http {
    /// Keeps only the code of a refusal, since the rest quotes the key's id, its token or the signature.
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let response = self.0.call(request).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let start = body
            .bytes_stream()
            .next()
            .await
            .transpose()?
            .unwrap_or_default();
        let text = String::from_utf8_lossy(&start);
        let code = text.split_once("<Code>").map_or("", |(_, rest)| rest);
        let code = String::from_iter(
            code.chars()
                .take_while(char::is_ascii_alphanumeric)
                .take(100),
        );
        Ok(HttpResponse::from_parts(head, code.into()))
    }
}
