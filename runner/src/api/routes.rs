//! Every route of the API, grouped by who may use it.

use std::sync::Arc;

use aide::axum::{
    ApiRouter,
    routing::{delete_with as delete, get_with as get, post_with as post, put_with as put},
};
use axum::{Extension, Json, body::Bytes};

use super::{
    Api,
    access::{Admin, OpenTo},
    actions, charts, enqueue, handlers, health, jobs, metrics,
    openapi::{about, needs, open},
    queues, settings, tenants, views,
};
use crate::store::{Enqueued, Scope};

type Routes = ApiRouter<Arc<Api>>;

pub fn all() -> Routes {
    let anyone = Routes::new()
        .api_route("/healthz", get(health::alive, about("alive", "The process is up")))
        .api_route("/readyz", get(health::ready, about("ready", "The runner can take jobs")))
        .with_path_items(open);
    let tenant = [
        scoped(&[Scope::Enqueue], enqueueing()),
        scoped(&[Scope::Read], reading()),
        scoped(&[Scope::Read, Scope::Deploy], reading_handlers()),
        scoped(&[Scope::Deploy], deploying()),
        scoped(&[Scope::Enqueue, Scope::Read, Scope::Deploy], identifying()),
        scoped(&[], operating()),
    ];
    let tenant = tenant.into_iter().fold(Routes::new(), Routes::merge);
    anyone.merge(administering().with_path_items(needs("the admin token".into()))).merge(tenant)
}

/// Opens routes to the tenant's tokens that have no scope, or one of these.
fn scoped(scopes: &'static [Scope], routes: Routes) -> Routes {
    let named: String = scopes.iter().map(|scope| format!(" or the scope `{scope}`")).collect();
    let routes = routes.with_path_items(needs(format!("a token with no scope{named}")));
    Routes::new().nest("/v1/tenants/{tenant}", routes.layer(Extension(OpenTo(scopes))))
}

fn enqueueing() -> Routes {
    let one = post(enqueue::one, |operation| {
        (about("enqueue", "Add a job, with the body as its payload")(operation).input::<Bytes>())
            .response_with::<200, Bytes, _>(|it| it.description("With `wait`: the job's result"))
            .response_with::<202, Json<Enqueued>, _>(|it| it.description("The job waits"))
            .response_with::<422, Json<views::Problem>, _>(|it| {
                it.description("With `wait`: it died")
            })
    });
    let bulk = post(enqueue::bulk, |operation| {
        (about("enqueueBulk", "Add jobs, all or none")(operation).input::<Json<views::Bulk>>())
            .response_with::<202, Json<views::Jobs<Enqueued>>, _>(|it| it.description("They wait"))
    });
    Routes::new().api_route("/queues/{queue}/jobs", one).api_route("/queues/{queue}/bulk", bulk)
}

#[rustfmt::skip]
fn reading() -> Routes {
    Routes::new()
        .api_route("/status", get(queues::status, about("status", "Each queue's figures")))
        .api_route("/history", get(charts::show, about("history", "Each queue's recent past")))
        .api_route("/metrics", get(metrics::of_tenant, about("metrics", "Prometheus text")))
        .api_route("/queues/{queue}/jobs", get(jobs::list, about("listJobs", "A queue's jobs")))
        .api_route("/queues/{queue}/errors", get(jobs::errors, about("errors", "Dead letters by error")))
        .api_route("/jobs", get(jobs::search, about("searchJobs", "The jobs with a key")))
        .api_route("/jobs/{id}", get(jobs::show, about("job", "A job and its attempts")))
}

#[rustfmt::skip]
fn reading_handlers() -> Routes {
    Routes::new()
        .api_route("/handlers", get(handlers::list, about("handlers", "Deployed and undeployed handlers")))
        .api_route("/handlers/{queue}/versions", get(handlers::versions, about("versions", "A handler's versions")))
        .api_route("/handlers/{queue}/config", get(settings::list, about("settings", "A handler's settings")))
}

#[rustfmt::skip]
fn deploying() -> Routes {
    let deploy = put(handlers::deploy, |operation| {
        about("deploy", "Check, compile and activate a version")(operation).input::<Json<views::Upload>>()
    });
    let set = put(settings::set, |operation| about("set", "Set a setting")(operation).input::<Json<views::NewSetting>>());
    Routes::new()
        .api_route("/handlers/{queue}", deploy)
        .api_route("/handlers/{queue}", delete(handlers::undeploy, about("undeploy", "Stop serving a queue")))
        .api_route("/handlers/{queue}/promote", post(handlers::promote, about("promote", "Activate the canary")))
        .api_route("/handlers/{queue}/rollback", post(handlers::rollback, about("rollback", "Undo the last deploy")))
        .api_route("/handlers/{queue}/config/{key}", set)
        .api_route("/handlers/{queue}/config/{key}", delete(settings::unset, about("unset", "Remove a setting")))
}

fn identifying() -> Routes {
    Routes::new().api_route("/whoami", get(tenants::whoami, about("whoami", "What the token is")))
}

#[rustfmt::skip]
fn operating() -> Routes {
    Routes::new()
        .api_route("/queues/{queue}/pause", post(queues::pause, about("pause", "Stop claiming, on all runners")))
        .api_route("/queues/{queue}/resume", post(queues::resume, about("resume", "Undo a pause")))
        .api_route("/queues/{queue}/jobs/{action}", post(actions::on_many, about("actOnJobs", "Act on many jobs")))
        .api_route("/jobs/{id}/{action}", post(actions::on_one, about("actOnJob", "Act on one job")))
}

#[rustfmt::skip]
fn administering() -> Routes {
    let document = async |_: Admin| Json(serde_json::json!(super::document()));
    let create_token = post(tenants::create_token, |operation| {
        (about("createToken", "Make a token")(operation).input::<Json<views::NewToken>>())
            .response::<201, Json<views::Issued>>()
    });
    Routes::new()
        .api_route("/metrics", get(metrics::of_all, about("allMetrics", "Prometheus text for every tenant")))
        .api_route("/openapi.json", get(document, about("openapi", "This document")))
        .api_route("/v1/status", get(queues::of_all, about("allStatus", "Every tenant's figures")))
        .api_route("/v1/runners", get(tenants::runners, about("runners", "The runners that are alive")))
        .api_route("/v1/tenants", get(tenants::list, about("tenants", "The tenants that this runner serves")))
        .api_route("/v1/tenants/{tenant}", delete(tenants::purge, about("purgeTenant", "Delete a removed tenant")))
        .api_route("/v1/tenants/{tenant}/tokens", create_token)
        .api_route("/v1/tenants/{tenant}/tokens", get(tenants::tokens, about("tokens", "A tenant's tokens")))
        .api_route("/v1/tenants/{tenant}/tokens/{id}", delete(tenants::revoke_token, about("revokeToken", "End a token")))
}
