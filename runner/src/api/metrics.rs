//! Prometheus text: this runner's counters and histograms, and gauges that are read from Redis.

use std::{collections::HashSet, sync::Arc};

use axum::{extract::State, http::StatusCode};
use prometheus::{GaugeVec, Registry, TextEncoder, opts, proto::Metric};

use super::{
    Api,
    access::{Admin, InTenant},
    error::{ApiError, Result},
    queues,
    views::{Queue, Status},
};
use crate::tenant::Tenant;

type Figure = fn(&Queue) -> f64;

const QUEUE_GAUGES: [(&str, &str, Figure); 9] = [
    ("duly_jobs_waiting", "Waiting jobs, due or not.", |it| it.counts.waiting as f64),
    ("duly_jobs_due", "Jobs and source items that could run now.", |it| it.due_counts.due as f64),
    ("duly_jobs_running", "Running jobs, on all runners.", |it| it.counts.running as f64),
    ("duly_jobs_in_doubt", "Running jobs that are yet to be settled.", |it| {
        it.due_counts.in_doubt as f64
    }),
    ("duly_jobs_dead", "Dead letters.", |it| it.counts.dead as f64),
    ("duly_jobs_blocked", "Committed jobs with a refused effect.", |it| it.counts.blocked as f64),
    ("duly_queue_held", "1 while a limit stops its claims.", |it| it.counts.held.is_some().into()),
    ("duly_oldest_due_seconds", "How long the oldest due job has been due.", |it| {
        it.due_counts.oldest_due_ms.unwrap_or(0) as f64 / 1000.0
    }),
    ("duly_queue_paused", "1 while the queue is paused.", |it| it.counts.paused.into()),
];

pub async fn of_all(_: Admin, State(api): State<Arc<Api>>) -> Result<String> {
    scrape(&api, api.tenants.all()).await
}

pub async fn of_tenant(InTenant(tenant): InTenant, State(api): State<Arc<Api>>) -> Result<String> {
    scrape(&api, vec![tenant]).await
}

/// An unreachable Redis does not fail the scrape, because the runner's own counters matter most then.
async fn scrape(api: &Api, tenants: Vec<Arc<Tenant>>) -> Result<String> {
    render(api, &tenants, &queues::of_each(tenants.clone()).await)
        .map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error))
}

fn render(api: &Api, tenants: &[Arc<Tenant>], statuses: &[Status]) -> prometheus::Result<String> {
    let mut families = gauges(tenants, statuses)?.gather();
    let names: HashSet<&str> = tenants.iter().map(|tenant| &*tenant.name).collect();
    let is_shown = |metric: &Metric| {
        metric.get_label().iter().any(|it| it.name() == "tenant" && names.contains(it.value()))
    };
    for mut family in api.worker.metrics().gather() {
        family.mut_metric().retain(is_shown);
        families.extend(Some(family).filter(|family| !family.get_metric().is_empty()));
    }
    TextEncoder::new().encode_to_string(&families)
}

fn gauges(tenants: &[Arc<Tenant>], statuses: &[Status]) -> prometheus::Result<Registry> {
    let registry = Registry::new();
    let gauge = |name: &str, help: &str, labels: &[&str]| {
        let gauge = GaugeVec::new(opts!(name, help), labels)?;
        registry.register(Box::new(gauge.clone())).map(|()| gauge)
    };

    let redis = gauge("duly_redis_up", "1 if Redis answered this scrape.", &["tenant"])?;
    let database = gauge("duly_database_up", "0 while this runner cannot use it.", &["tenant"])?;
    let relay = gauge("duly_relay_up", "0 while it takes no mail from this runner.", &["tenant"])?;
    for (tenant, status) in tenants.iter().zip(statuses) {
        redis.with_label_values(&[&*tenant.name]).set(status.redis_error.is_none().into());
        let up = tenant.database.as_ref().map(|_| tenant.database_error().is_none());
        up.inspect(|&up| database.with_label_values(&[&*tenant.name]).set(up.into()));
        if tenant.relay.is_some() {
            relay.with_label_values(&[&*tenant.name]).set(status.relay_error.is_none().into());
        }
    }

    let queues = statuses.iter().flat_map(|status| {
        status.queues.iter().map(move |queue| ([&*status.tenant, &*queue.name], queue))
    });
    for (name, help, figure) in QUEUE_GAUGES {
        let gauge = gauge(name, help, &["tenant", "queue"])?;
        queues
            .clone()
            .for_each(|(labels, queue)| gauge.with_label_values(&labels).set(figure(queue)));
    }

    let by_source = ["tenant", "queue", "source"];
    let backlog = gauge("duly_source_backlog", "Items not taken yet, due or not.", &by_source)?;
    let failing = gauge("duly_source_failing", "1 while the source has an error.", &by_source)?;
    for ([tenant, name], queue) in queues {
        for source in &queue.sources {
            let labels = [tenant, name, &source.name];
            backlog.with_label_values(&labels).add(source.backlog as f64);
            failing.with_label_values(&labels).add(source.error.is_some().into());
        }
    }
    Ok(registry)
}
