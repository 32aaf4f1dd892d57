use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    model::{Name, time::Span},
    store::{Runner, Scope, Token},
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: Option<String>,
    pub scope: Option<Scope>,
    pub expires_in: Option<Span>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Issued {
    pub token: String,
    pub tenant: Name,
    #[serde(flatten)]
    pub details: Token,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Tokens {
    pub tokens: Vec<Token>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Caller {
    pub tenant: Name,
    pub admin: bool,
    /// Without a scope, the token may do anything within its tenant.
    pub scope: Option<Scope>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Tenants {
    pub tenants: Vec<Name>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Runners {
    pub runners: Vec<Runner>,
}
