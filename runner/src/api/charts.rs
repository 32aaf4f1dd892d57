//! The figures behind the dashboard's charts.

use axum::{Json, extract::Query};
use futures_util::future::try_join_all;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{access::InTenant, error::Result, views};
use crate::{
    model::Name,
    store::{self, Activity, NoSuchQueue, Point, Range, Window},
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    #[serde(default)]
    range: Range,
    /// Only this queue.
    queue: Option<Name>,
}

pub async fn show(
    InTenant(tenant): InTenant,
    Query(Choice { range, queue }): Query<Choice>,
) -> Result<Json<views::Charts>> {
    let catalog = tenant.store.catalog().await?;
    let names = match queue {
        Some(name) if catalog.contains_key(&name) => vec![name],
        Some(name) => return Err(NoSuchQueue::new(&name, &catalog).into()),
        None => catalog.into_keys().collect(),
    };
    let window = range.window(tenant.store.redis().jobs.now_ms().await?);
    let queues: Vec<_> = names.iter().map(|name| tenant.store.queue(name)).collect();
    let charts =
        try_join_all(queues.iter().map(|queue| store::chart::points(queue, window))).await?;

    let mut total = vec![Point::default(); range.steps() as usize];
    for chart in &charts {
        for (sum, point) in total.iter_mut().zip(chart) {
            sum.due += point.due;
            sum.activity += point.activity;
        }
    }
    Ok(Json(views::Charts {
        start_ms: window.start_ms,
        step_ms: range.step_ms(),
        total: series(&total, window),
        queues: names.into_iter().zip(charts.iter().map(|chart| series(chart, window))).collect(),
    }))
}

fn series(points: &[Point], window: Window) -> views::Series {
    let mean = |sum: f64, count: u64| (count > 0).then(|| (sum / count as f64) as f32);
    let mut series = views::Series::default();
    for (point, length) in points.iter().zip(window.lengths()) {
        let Activity { done, failed, run_ms, timed, late_ms } = point.activity;
        series.done.push(done as f32 / length.as_secs_f32());
        series.failed.push(failed as f32 / length.as_secs_f32());
        series.backlog.push(point.due);
        series.lateness_ms.push(mean(late_ms, timed));
        series.run_ms.push(mean(run_ms, done + failed));
    }
    series
}
