//! `status`, `dashboard`, `pause` and `resume`.

use anyhow::Result;

use super::{
    Global,
    client::Client,
    output::{or_dash, table},
};
use crate::{api::views, model::Name, store::QueueStatus};

pub fn status(global: &Global) -> Result<()> {
    global.output().show(&Client::new(global)?.get("status", &[])?, describe)
}

pub fn dashboard(global: &Global) -> Result<()> {
    let client = Client::new(global)?;
    let url = client.get::<views::Caller>("whoami", &[]).map(|_| client.sign_in_link())?;
    global.output().show(&serde_json::json!({ "url": url }), |_| url.clone())
}

pub fn all_tenants(global: &Global) -> Result<()> {
    global.output().show(
        &Client::new(global)?.get("/v1/status", &[])?,
        |views::Statuses { tenants }| {
            let row = |status: &views::Status| {
                let sum = |figure: fn(&QueueStatus) -> u64| {
                    status.queues.iter().map(|queue| figure(&queue.counts)).sum::<u64>().to_string()
                };
                let sources = status.queues.iter().flat_map(|queue| &queue.sources);
                let trouble = (status.redis_error.as_ref())
                    .or(status.database_error.as_ref())
                    .or(status.relay_error.as_ref())
                    .or(status.queues.iter().find_map(|queue| queue.counts.held.as_ref()))
                    .or(sources.filter_map(|source| source.error.as_ref()).next());
                let (name, queues) = (status.tenant.to_string(), status.queues.len().to_string());
                vec![
                    name,
                    queues,
                    sum(|q| q.waiting),
                    sum(|q| q.running),
                    sum(|q| q.blocked),
                    sum(|q| q.dead),
                    sum(|q| q.done),
                    or_dash(trouble),
                ]
            };
            table(
                &["TENANT", "QUEUES", "WAITING", "RUNNING", "BLOCKED", "DEAD", "DONE", "TROUBLE"],
                tenants.iter().map(row),
            )
        },
    )
}

fn describe(status: &views::Status) -> String {
    if status.queues.is_empty() {
        return "There are no queues yet. Deploy a handler with `duly deploy PATH`.".into();
    }
    let queue = |queue: &views::Queue| {
        let counts = &queue.counts;
        let state = match queue.version {
            None => "undeployed",
            Some(_) if counts.paused => "paused",
            Some(_) if counts.held.is_some() => "held",
            Some(_) => "active",
        };
        let figures = [
            counts.waiting,
            queue.due_counts.due,
            counts.running,
            counts.blocked,
            counts.dead,
            counts.done,
        ]
        .map(|n| n.to_string());
        let canary = queue.canary.map(|it| format!(", and {} at {}%", it.version, it.percent));
        let version = or_dash(queue.version) + &canary.unwrap_or_default();
        [&[queue.name.to_string(), state.into(), version][..], &figures].concat()
    };
    let header =
        ["QUEUE", "STATE", "VERSION", "WAITING", "DUE", "RUNNING", "BLOCKED", "DEAD", "DONE"];
    let mut parts = vec![table(&header, status.queues.iter().map(queue))];

    let mut sources = Vec::new();
    for queue in &status.queues {
        sources.extend(queue.sources.iter().map(|source| {
            let (backlog, error) = (source.backlog.to_string(), or_dash(source.error.as_ref()));
            vec![source.name.clone(), source.kind.clone(), queue.name.to_string(), backlog, error]
        }));
    }
    if !sources.is_empty() {
        parts.push(table(&["SOURCE", "KIND", "QUEUE", "BACKLOG", "ERROR"], sources));
    }
    parts.extend(
        status.database_error.iter().map(|why| format!("The database is unavailable: {why}")),
    );
    parts.extend(status.relay_error.iter().map(|why| format!("Mail cannot be sent: {why}")));
    let held = |queue: &views::Queue| {
        Some(format!("{} is held: {}", queue.name, queue.counts.held.as_ref()?))
    };
    parts.extend(status.queues.iter().filter_map(held));
    parts.join("\n\n")
}

pub fn switch(global: &Global, queue: &Name, verb: &str) -> Result<()> {
    let answer = Client::new(global)?.post(&format!("queues/{queue}/{verb}"), &[])?;
    global.output().show(&answer, |views::Paused { name, paused }| match paused {
        true => format!("{name} is paused; running attempts finish"),
        false => format!("{name} is resumed"),
    })
}
