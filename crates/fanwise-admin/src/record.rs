//! Fills in the server's record of a request to the admin API, from the table of routes.

use bytes::Bytes;
use fanwise_access::{Field, RequestRecord};
use http::{Request, Response};
use serde::Deserialize;

use crate::api::JobName;
use crate::{Admin, routes};

impl Admin {
    /// Records the route, and the resources that it needs permissions on.
    pub fn record_request(&self, request: &Request<Bytes>, record: &RequestRecord) {
        if record.keeps_names() {
            let needed = self.permissions(request).into_iter();
            let named = needed.map(|it| it.resource).filter(|it| it != "*");
            for (field, name) in [Field::Resource, Field::Target].into_iter().zip(named) {
                record.set(field, &name);
            }
        }
        routes::record_head(request, record);
    }

    /// Records the name of a job that was applied, which only its compiled file shows.
    pub fn record_answer(request_path: &str, answer: &Response<Bytes>, record: &RequestRecord) {
        #[derive(Deserialize)]
        struct Applied {
            job: JobName,
        }
        if request_path == "/admin/jobs"
            && record.keeps_names()
            && let Ok(Applied { job }) = serde_json::from_slice(answer.body())
        {
            record.set(Field::Resource, &format!("job/{}", job.name));
        }
    }
}
