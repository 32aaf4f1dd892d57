//! The routes that list, set and unset a handler's settings.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json,
    body::Body,
    extract::{Path, State},
};

use super::{
    Api,
    access::InQueue,
    error::{ApiError, Result},
    read_small, views,
};
use crate::store::{self, Queue, Setting};

type SettingPath = Path<(String, String, String)>;

pub async fn list(target: InQueue) -> Result<Json<views::Settings>> {
    of_queue(&target.existing().await?).await
}

pub async fn set(
    State(api): State<Arc<Api>>,
    InQueue(tenant, queue): InQueue,
    Path((_, _, key)): SettingPath,
    body: Body,
) -> Result<Json<views::Settings>> {
    // The parser's own message could quote a secret.
    let malformed =
        |_| ApiError::invalid(r#"the body is written like {"value": "...", "secret": true}"#);
    let views::NewSetting { value, secret } =
        serde_json::from_slice(&read_small(body).await?).map_err(malformed)?;
    let setting = Setting { value, secret, unknown: Default::default() };
    api.deployer.configure(&tenant, &queue, &key, Some(setting)).await?;
    of_queue(&queue).await
}

pub async fn unset(
    State(api): State<Arc<Api>>,
    InQueue(tenant, queue): InQueue,
    Path((_, _, key)): SettingPath,
) -> Result<Json<views::Settings>> {
    api.deployer.configure(&tenant, &queue, &key, None).await?;
    of_queue(&queue).await
}

async fn of_queue(queue: &Queue) -> Result<Json<views::Settings>> {
    let (_, deployment) = store::deployment::read(queue).await?;
    let mut settings = BTreeMap::new();
    for (key, value) in deployment.active().iter().flat_map(|version| &version.manifest.config) {
        settings.insert(
            key.clone(),
            views::Setting { value: Some(value.clone()), secret: false, overrides: false },
        );
    }
    for (key, Setting { value, secret, .. }) in deployment.settings {
        settings.insert(
            key,
            views::Setting { value: (!secret).then_some(value), secret, overrides: true },
        );
    }
    Ok(Json(views::Settings { settings }))
}
