//! Calls the admin API, and turns its failures into exit codes.

use std::io::ErrorKind;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use fanwise_admin::api::{ErrorBody, Refusal};
use reqwest::{Method, Response, StatusCode, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;

const KEY_ID: &str = "FANWISE_ACCESS_KEY_ID";
const SECRET: &str = "FANWISE_SECRET_ACCESS_KEY";

#[derive(clap::Args)]
pub struct Connection {
    /// The server's address. Its key comes from FANWISE_ACCESS_KEY_ID and FANWISE_SECRET_ACCESS_KEY
    #[arg(
        long,
        global = true,
        env = "FANWISE_ENDPOINT",
        value_name = "URL",
        default_value = "http://127.0.0.1:4566"
    )]
    endpoint: String,
}

impl Connection {
    /// A reader that stops early, such as `head`, is no failure.
    pub fn run(&self, command: impl AsyncFnOnce(&Client) -> Result<()>) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let is_closed = |it: &std::io::Error| it.kind() == ErrorKind::BrokenPipe;
        match runtime.block_on(command(&Client::new(&self.endpoint)?)) {
            Err(error) if error.downcast_ref().is_some_and(is_closed) => Ok(()),
            outcome => outcome,
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot reach {0}: {1}; run `fanwise serve`, or give --endpoint")]
pub struct Unreachable(pub String, pub String);

/// `docs/console.md` lists these. A wrong command line is 2.
pub fn exit_code(error: &anyhow::Error) -> ExitCode {
    ExitCode::from(
        match error.downcast_ref::<Refusal>().map(|it| it.status.as_u16()) {
            Some(404) => 3,
            Some(503) => 4,
            Some(401 | 403) => 5,
            _ if error.is::<Unreachable>() => 4,
            _ => 1,
        },
    )
}

pub struct Client {
    http: reqwest::Client,
    endpoint: Url,
    key: Option<(String, String)>,
}

impl Client {
    fn new(endpoint: &str) -> Result<Self> {
        let scheme = if endpoint.contains("://") {
            ""
        } else {
            "http://"
        };
        let endpoint = Url::parse(&format!("{scheme}{endpoint}")).ok();
        let endpoint = endpoint.filter(|it| matches!(it.scheme(), "http" | "https"));
        let endpoint = endpoint.context("--endpoint looks like http://127.0.0.1:4566")?;
        if !endpoint.username().is_empty() || endpoint.password().is_some() {
            bail!("--endpoint takes no key; set {KEY_ID} and {SECRET}");
        }
        let key = match [KEY_ID, SECRET]
            .map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()))
        {
            [Some(id), Some(secret)] => Some((id, secret)),
            [None, None] => None,
            _ => bail!("set both {KEY_ID} and {SECRET}, or neither"),
        };
        let http = (reqwest::Client::builder().no_proxy())
            .tls_built_in_root_certs(endpoint.scheme() == "https")
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(10))
            .timeout(Duration::from_secs(120));
        Ok(Self {
            http: http.build()?,
            endpoint,
            key,
        })
    }

    /// `steps` are the parts of the path after `/admin/`.
    pub async fn get<T: DeserializeOwned>(&self, steps: &[&str]) -> Result<T> {
        self.send(self.request(Method::GET, steps)).await
    }

    /// As [`Client::get`], with a query string.
    pub async fn query<T: DeserializeOwned>(
        &self,
        steps: &[&str],
        query: &impl Serialize,
    ) -> Result<T> {
        self.send(self.request(Method::GET, steps).query(query))
            .await
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        steps: &[&str],
        body: &impl Serialize,
    ) -> Result<T> {
        self.send(self.request(Method::POST, steps).json(body))
            .await
    }

    pub async fn patch<T: DeserializeOwned>(
        &self,
        steps: &[&str],
        body: &impl Serialize,
    ) -> Result<T> {
        self.send(self.request(Method::PATCH, steps).json(body))
            .await
    }

    pub async fn delete<T: DeserializeOwned>(&self, steps: &[&str]) -> Result<T> {
        self.send(self.request(Method::DELETE, steps)).await
    }

    /// As [`Client::post`] or [`Client::delete`], for a command that may be forced.
    pub async fn force<T: DeserializeOwned>(
        &self,
        method: Method,
        steps: &[&str],
        body: &impl Serialize,
        force: bool,
    ) -> Result<T> {
        let query = Vec::from_iter(force.then_some(("force", true)));
        self.send(self.request(method, steps).query(&query).json(body))
            .await
    }

    /// Its body may take any time.
    pub async fn download(&self, steps: &[&str]) -> Result<Response> {
        self.open(self.request(Method::GET, steps).timeout(Duration::MAX))
            .await
    }

    fn request(&self, method: Method, steps: &[&str]) -> reqwest::RequestBuilder {
        let mut url = self.endpoint.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().push("admin").extend(steps);
        }
        let request = self.http.request(method, url);
        match &self.key {
            Some((id, secret)) => request.basic_auth(id, Some(secret)),
            None => request,
        }
    }

    async fn send<T: DeserializeOwned>(&self, request: reqwest::RequestBuilder) -> Result<T> {
        let response = self.open(request).await?;
        let status = response.status();
        response.json().await.with_context(|| self.not_ours(status))
    }

    fn not_ours(&self, status: StatusCode) -> String {
        let endpoint = self.endpoint.as_str().trim_end_matches('/');
        format!("{endpoint} answered {status}, and not as fanwise does")
    }

    async fn open(&self, request: reqwest::RequestBuilder) -> Result<Response> {
        let endpoint = self.endpoint.as_str().trim_end_matches('/');
        let response = request.send().await.map_err(|error| {
            Unreachable(
                endpoint.into(),
                anyhow::Error::from(error).root_cause().to_string(),
            )
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let answer: ErrorBody = response
            .json()
            .await
            .with_context(|| self.not_ours(status))?;
        let mut refusal = Refusal {
            status,
            ..answer.error
        };
        if status == 401 && self.key.is_none() {
            refusal.message = format!("the server needs a key; set {KEY_ID} and {SECRET}");
        }
        Err(refusal.into())
    }
}
