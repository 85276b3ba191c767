//! Every route, with the action and resource that a key must be allowed for it.

use bytes::Bytes;
use fanwise_access::{Field, RequestRecord, Service};
use fanwise_jobs::{Source, Start};
use fanwise_model::MessageChange;
use http::{Request, Response, StatusCode, header};
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;

use crate::api::{Empty, JobList, JobName, JobQuery, Refusal, StartJob};
use crate::history::Subject;
use crate::operations::Destination;
use crate::reply::{Result, json};
use crate::{Admin, Permission, listing, retries};

/// Defines the list of routes, and the function that answers one of them.
///
/// A route has a method, a path, an action and its answer. The resource is the one in braces, or else `*`.
macro_rules! routes {
    ($admin:ident, $name:ident, $request:ident: $($method:literal $pattern:literal $action:literal => $answer:expr;)*) => {
        const ROUTES: &[(&str, &str, &str)] = &[$(($method, $pattern, $action)),*];

        async fn answer($admin: &Admin, route: (&str, &str), $name: &str, $request: &Request<Bytes>) -> Result<Response<Bytes>> {
            match route {
                $(($method, $pattern) => Ok($answer),)*
                _ => Err(no_such_route()),
            }
        }
    };
}

routes! { admin, name, request:
    "GET" "/metrics" "fanwise:GetMetrics" => admin.metrics().await?;
    "GET" "/admin/backup" "fanwise:Backup" => admin.backups.handle(request.method())?;
    "GET" "/admin/encryption" "fanwise:Describe" => json(admin.encryption().await?);
    "POST" "/admin/reset" "fanwise:Reset" => {
        body::<Empty>(request)?;
        admin.reset().await.map(|()| json(Empty {}))?
    };
    "GET" "/admin/status" "fanwise:Describe" => json(admin.status().await?);
    "POST" "/admin/reload" "fanwise:Reload" => json(admin.reload(body(request)?).await?);
    "POST" "/admin/config/check" "fanwise:Reload" => json(admin.check_config(body(request)?).await?);
    "GET" "/admin/overview" "fanwise:Describe" => json(admin.overview().await?);
    "POST" "/admin/list" "fanwise:Describe" => json(listing::list(admin.overview().await?, &body(request)?)?);

    "POST" "/admin/topics" "fanwise:CreateResource" => json(admin.create_topic(body(request)?).await?);
    "GET" "/admin/topics/{topic}/settings" "fanwise:Describe" =>
        json(admin.topic_settings(&*admin.find_topic(name)?).await?);
    "PATCH" "/admin/topics/{topic}" "fanwise:UpdateResource" =>
        json(admin.update_topic(&*admin.find_topic(name)?, body(request)?).await?);
    "DELETE" "/admin/topics/{topic}" "fanwise:DeleteResource" =>
        json(admin.delete_topic(&*admin.find_topic(name)?, query(request)?).await?);
    "GET" "/admin/topics/{topic}/history" "fanwise:Describe" =>
        json(admin.history(Subject::Resource(admin.find_topic(name)?.meta.id)).await?);
    "GET" "/admin/topics/{topic}" "fanwise:Describe" =>
        json(admin.describe_topic(&*admin.find_topic(name)?).await?);
    "POST" "/admin/topics/{topic}/match" "fanwise:Describe" =>
        json(admin.test_filters(&admin.find_topic(name)?, body(request)?).await?);
    "GET" "/admin/topics/{topic}/tail" "fanwise:ReadMessages" =>
        json(admin.tail_topic(&*admin.find_topic(name)?, query(request)?).await?);
    "POST" "/admin/topics/{topic}/messages" "fanwise:Publish" =>
        json(admin.publish(&Destination::Topic(admin.find_topic(name)?), body(request)?).await?);
    "GET" "/admin/topics/{topic}/export" "fanwise:ReadMessages" =>
        json(admin.export_topic(&*admin.find_topic(name)?, query(request)?).await?);
    "POST" "/admin/topics/{topic}/import" "fanwise:Publish" =>
        json(admin.import(&Destination::Topic(admin.find_topic(name)?), body(request)?).await?);

    "POST" "/admin/topics/{topic}/subscriptions" "fanwise:Subscribe" =>
        json(admin.subscribe(&*admin.find_topic(name)?, body(request)?).await?);
    // Its settings hold its endpoint, whose URL may be a secret.
    "GET" "/admin/subscriptions/{subscription}/settings" "fanwise:Subscribe" =>
        json(admin.subscription_settings(&*admin.find_subscription(name)?).await?);
    "PATCH" "/admin/subscriptions/{subscription}" "fanwise:Subscribe" =>
        json(admin.update_subscription(&*admin.find_subscription(name)?, body(request)?).await?);
    "DELETE" "/admin/subscriptions/{subscription}" "fanwise:Subscribe" =>
        json(admin.unsubscribe(admin.find_subscription(name)?, query(request)?).await?);

    "POST" "/admin/queues" "fanwise:CreateResource" => json(admin.create_queue(body(request)?).await?);
    "GET" "/admin/queues/{queue}/settings" "fanwise:Describe" =>
        json(admin.queue_settings(&*admin.find_queue(name)?).await?);
    "PATCH" "/admin/queues/{queue}" "fanwise:UpdateResource" =>
        json(admin.update_queue(&*admin.find_queue(name)?, body(request)?).await?);
    "DELETE" "/admin/queues/{queue}" "fanwise:DeleteResource" =>
        json(admin.delete_queue(admin.find_queue(name)?, query(request)?).await?);
    "GET" "/admin/queues/{queue}/history" "fanwise:Describe" =>
        json(admin.history(Subject::Resource(admin.find_queue(name)?.meta.id)).await?);
    "GET" "/admin/queues/{queue}" "fanwise:Describe" =>
        json(admin.describe_queue(&*admin.find_queue(name)?).await?);
    "GET" "/admin/queues/{queue}/messages" "fanwise:ReadMessages" =>
        json(admin.peek(&*admin.find_queue(name)?, query(request)?).await?);
    "GET" "/admin/queues/{queue}/tail" "fanwise:ReadMessages" =>
        json(admin.tail_queue(&*admin.find_queue(name)?, query(request)?).await?);
    "GET" "/admin/queues/{queue}/why" "fanwise:ReadMessages" =>
        json(admin.why(&*admin.find_queue(name)?, query(request)?).await?);
    "POST" "/admin/queues/{queue}/messages" "fanwise:Publish" =>
        json(admin.publish(&Destination::Queue(admin.find_queue(name)?), body(request)?).await?);
    "POST" "/admin/queues/{queue}/messages/delete" "fanwise:DeleteMessages" =>
        json(admin.act_on(&*admin.find_queue(name)?, MessageChange::Delete, body(request)?).await?);
    "POST" "/admin/queues/{queue}/messages/release" "fanwise:ReleaseMessages" =>
        json(admin.act_on(&*admin.find_queue(name)?, MessageChange::Release, body(request)?).await?);
    "POST" "/admin/queues/{queue}/messages/dead-letter" "fanwise:Redrive" =>
        json(admin.act_on(&*admin.find_queue(name)?, MessageChange::DeadLetter, body(request)?).await?);
    "POST" "/admin/queues/{queue}/messages/redrive" "fanwise:Redrive" =>
        json(admin.act_on(&*admin.find_queue(name)?, MessageChange::Move(None), body(request)?).await?);
    "GET" "/admin/queues/{queue}/export" "fanwise:ReadMessages" =>
        json(admin.export_queue(&*admin.find_queue(name)?, query(request)?).await?);
    "POST" "/admin/queues/{queue}/import" "fanwise:Publish" =>
        json(admin.import(&Destination::Queue(admin.find_queue(name)?), body(request)?).await?);
    "POST" "/admin/queues/{queue}/purge" "fanwise:Purge" => {
        body::<Empty>(request)?;
        json(admin.purge(&*admin.find_queue(name)?).await?)
    };
    "POST" "/admin/queues/{queue}/redrive" "fanwise:Redrive" =>
        json(admin.start_redrive(&*admin.find_queue(name)?, body(request)?).await?);
    "DELETE" "/admin/queues/{queue}/redrive" "fanwise:Redrive" =>
        json(admin.cancel_redrive(&*admin.find_queue(name)?).await?);

    "POST" "/admin/sql" "fanwise:ReadMessages" => json(admin.try_query(body(request)?).await?);
    "GET" "/admin/jobs" "fanwise:Describe" => json(JobList { jobs: admin.jobs.list().await? });
    "POST" "/admin/jobs" "fanwise:ApplyJob" =>
        json(admin.jobs.apply_with(job_source(request)?, query(request)?).await?);
    "POST" "/admin/jobs/check" "fanwise:ApplyJob" =>
        json(JobName { name: admin.jobs.check(job_source(request)?).await? });
    "POST" "/admin/jobs/draft" "fanwise:ApplyJob" => json(admin.draft_job(body(request)?)?);
    "GET" "/admin/jobs/{job}/history" "fanwise:Describe" =>
        json(admin.history(Subject::of_job(&admin.jobs.status(name).await?)).await?);
    "GET" "/admin/jobs/{job}/export" "fanwise:ApplyJob" => json(admin.jobs.source(name)?.for_one_folder()?);
    "GET" "/admin/jobs/{job}" "fanwise:Describe" => json(admin.jobs.status(name).await?);
    "GET" "/admin/jobs/{job}/query" "fanwise:Describe" =>
        json(JobQuery { query: admin.jobs.query(name)? });
    "GET" "/admin/jobs/{job}/source" "fanwise:ApplyJob" => json(admin.jobs.source(name)?);
    "POST" "/admin/jobs/{job}/files" "fanwise:ApplyJob" =>
        admin.jobs.upload(name, body(request)?).await.map(|()| json(Empty {}))?;
    "POST" "/admin/jobs/{job}/start" "fanwise:RunJob" => {
        let StartJob { from } = body(request)?;
        let from = from.map_or(Ok(Start::LastStopped), |it| it.parse());
        json(admin.jobs.start(name, from.map_err(Refusal::invalid)?).await?)
    };
    "POST" "/admin/jobs/{job}/stop" "fanwise:RunJob" => {
        body::<Empty>(request)?;
        json(admin.jobs.stop(name).await?)
    };
    "POST" "/admin/jobs/{job}/skip" "fanwise:RunJob" => {
        body::<Empty>(request)?;
        json(admin.jobs.skip(name).await?)
    };
    "DELETE" "/admin/jobs/{job}" "fanwise:DeleteJob" =>
        admin.jobs.delete(name, query(request)?).await.map(|()| json(Empty {}))?;
}

fn no_such_route() -> Refusal {
    Refusal::not_found("there is no such route")
}

struct Matched {
    action: &'static str,
    /// The method and the pattern.
    route: (&'static str, &'static str),
    /// The pattern's part in braces, and what the request has there.
    placeholder: &'static str,
    name: String,
}

fn find_route<B>(request: &Request<B>) -> Result<Matched> {
    let (path, mut allowed) = (request.uri().path(), Vec::new());
    let wanted = match request.method().as_str() {
        "HEAD" => "GET",
        other => other,
    };
    for &(method, pattern, action) in ROUTES {
        let steps = || pattern.split('/').zip(path.split('/'));
        let fits = pattern.split('/').count() == path.split('/').count()
            && steps().all(|(step, given)| step == given || step.starts_with('{'));
        if fits && method == wanted {
            let (placeholder, name) = steps().find(|it| it.0.starts_with('{')).unwrap_or_default();
            let name = percent_decode_str(name).decode_utf8_lossy().into_owned();
            return Ok(Matched {
                action,
                route: (method, pattern),
                placeholder,
                name,
            });
        }
        allowed.extend(fits.then_some(method));
    }
    Err(match allowed.is_empty() {
        true => no_such_route(),
        false => Refusal::new(
            StatusCode::METHOD_NOT_ALLOWED,
            format!("this path takes {}", allowed.join(" or ")),
        ),
    })
}

/// The paths that need no permission. Each stands for those under it too.
const PUBLIC: [&str; 2] = ["/health", "/console"];

/// The name and action of everything that this API answers, in the order that a record's index refers to.
pub(crate) fn operations() -> impl Iterator<Item = (String, &'static str)> {
    let public = PUBLIC.iter().map(|path| ("GET", *path, "fanwise:Describe"));
    let all = ROUTES.iter().copied().chain(public);
    all.map(|(method, pattern, action)| (format!("{method} {pattern}"), action))
}

/// Any other action changes something or shows messages, so a new route is audited unless it says otherwise.
pub(crate) fn is_audited(action: &str) -> bool {
    !matches!(action, "fanwise:Describe" | "fanwise:GetMetrics")
}

/// Records what a request's head alone shows.
pub fn record_head<B>(request: &Request<B>, record: &RequestRecord) {
    let index = match find_route(request) {
        Ok(Matched { route, name, .. }) => {
            if !name.is_empty() {
                record.set(Field::Resource, &name);
            }
            ROUTES.iter().position(|it| (it.0, it.1) == route)
        }
        Err(_) => (PUBLIC.iter())
            .position(|it| request.uri().path().starts_with(it))
            .map(|it| ROUTES.len() + it),
    };
    record.set_operation(Service::Admin, index);
}

impl Admin {
    /// The action of each route.
    pub fn actions() -> impl Iterator<Item = &'static str> {
        ROUTES.iter().map(|(_, _, action)| *action)
    }

    /// All that a request needs. It is empty for the console's own files, and for a route that does not exist.
    pub fn permissions(&self, request: &Request<Bytes>) -> Vec<Permission> {
        let Ok(Matched {
            action,
            route,
            placeholder,
            name,
        }) = find_route(request)
        else {
            return Vec::new();
        };
        let found = |id: Result<String>| Permission::new(action, &name).resolved(id.ok());
        let own = match placeholder {
            "{topic}" => found(self.find_topic(&name).map(|it| it.meta.key.clone())),
            "{queue}" => found(self.find_queue(&name).map(|it| it.meta.key.clone())),
            "{subscription}" => {
                let topic = (self.find_subscription(&name)).and_then(|it| self.topic_of(&it));
                found(topic.map(|it| it.meta.key.clone()))
            }
            "{job}" => Permission::new(action, format!("job/{name}")),
            _ => Permission::new(action, "*"),
        };
        self.needs(route, own, request)
    }

    pub(crate) async fn route(&self, request: &Request<Bytes>) -> Result<Response<Bytes>> {
        let Matched {
            action,
            route,
            placeholder,
            name,
        } = find_route(request)?;
        if action == "fanwise:Publish" {
            let to = match placeholder {
                "{topic}" => self.find_topic(&name)?.meta.id,
                _ => self.find_queue(&name)?.meta.id,
            };
            let key = fanwise_access::Identity::of(request).key_id();
            self.engine.admit_key(key, to).await?;
        }
        answer(self, route, &name, request).await
    }
}

fn query<T: DeserializeOwned>(request: &Request<Bytes>) -> Result<T> {
    let all = request.uri().query().unwrap_or_default().split('&');
    let own = Vec::from_iter(all.filter(|it| !it.starts_with(retries::PARAMETER)));
    serde_urlencoded::from_str(&own.join("&"))
        .map_err(|error| Refusal::invalid(format!("the query string is wrong: {error}")))
}

fn job_source(request: &Request<Bytes>) -> Result<Source> {
    Ok(body::<Source>(request)?.with_csv_as_json()?)
}

/// Insists on the JSON content type, which a page of another site cannot send.
pub(crate) fn body<T: DeserializeOwned>(request: &Request<Bytes>) -> Result<T> {
    let content_type = request.headers().get(header::CONTENT_TYPE);
    let media_type = content_type.and_then(|it| it.to_str().ok()?.split(';').next());
    if !media_type.is_some_and(|it| it.trim().eq_ignore_ascii_case("application/json")) {
        return Err(Refusal::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "send Content-Type: application/json",
        ));
    }
    let json: &[u8] = if request.body().is_empty() {
        b"{}"
    } else {
        request.body()
    };
    serde_json::from_slice(json)
        .map_err(|error| Refusal::invalid(format!("the body is wrong: {error}")))
}
