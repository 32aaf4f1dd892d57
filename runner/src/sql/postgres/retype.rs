//! Declares a parameter's type where the one that the server infers would change its meaning.
//!
//! Where nothing in a statement gives a parameter a type, the server picks `text`, so `GREATEST(?, ?)`
//! of 10 and 9 would be "9". It gives the same answer for `name = ?`, where the number must be text.
//! Only preparing the statement with the value's own type tells the two apart.

use std::sync::Arc;

use postgres_protocol::Oid;
use tokio_postgres::types::Type;

use super::{
    prepared::{Client, Prepared},
    values,
};
use crate::{
    model::{ErrorKind, HostError},
    sql::{self, SqlError, Value, error::Result},
};

/// Trying a parameter's type singly costs a round trip. With more parameters than this, either all
/// get their own types or none does.
const MAX_TRIED_SINGLY: usize = 8;

/// The parameters that should have their value's own type, each by its index.
pub(super) type Wanted = Vec<(usize, Type)>;

pub(super) fn wanted(params: &[Value], inferred: &Prepared) -> Wanted {
    let wanted = |(index, (param, &inferred)): (usize, (&Value, &Oid))| {
        // A domain comes from the schema and is not the server's guess, so its parameter keeps it.
        let inferred = &Type::from_oid(inferred)?;
        // `5 / ?` with 2.0 must not be an integer division. A value such as 2.5 keeps the integer type
        // for the server to refuse, because under its own type an integer column would round it.
        let is_whole_fraction = match param {
            Value::Real(real) => real.fract() == 0.0,
            Value::Decimal(digits) => values::whole(digits) != digits,
            _ => false,
        };
        let is_misread =
            *inferred == Type::TEXT || is_whole_fraction && values::is_integer(inferred);
        Some((index, own_type(param).filter(|_| is_misread)?))
    };
    let wanted =
        Vec::from_iter(params.iter().zip(&inferred.declared).enumerate().filter_map(wanted));
    if wanted.iter().all(|(_, own)| *own == Type::UNKNOWN) { Vec::new() } else { wanted }
}

fn own_type(param: &Value) -> Option<Type> {
    Some(match param {
        Value::Null => Type::UNKNOWN,
        Value::Boolean(_) => Type::BOOL,
        Value::Integer(value) if i32::try_from(*value).is_ok() => Type::INT4,
        Value::Integer(_) => Type::INT8,
        Value::Real(_) => Type::FLOAT8,
        Value::Decimal(_) => Type::NUMERIC,
        Value::Text(_) | Value::Bytes(_) => return None,
    })
}

/// Prepares `inferred` again, with as many of the wanted types as the server takes. It must be called
/// inside a transaction.
pub(super) async fn prepare(
    client: &mut Client,
    sql: &str,
    inferred: &Arc<Prepared>,
    wanted: &Wanted,
) -> Result<Arc<Prepared>> {
    let declare = |types: &[Oid], own: &[(usize, Type)]| {
        let mut types = types.to_vec();
        own.iter().for_each(|(index, own)| types[*index] = own.oid());
        types
    };
    if let Some(all) = try_types(client, sql, &declare(&inferred.declared, wanted)).await? {
        return Ok(all);
    }
    let mut best = inferred.clone();
    if (2..=MAX_TRIED_SINGLY).contains(&wanted.len()) {
        // The other parameters stay `unknown`, so that the server can infer them from the one being
        // tried.
        let open = Vec::from_iter(wanted.iter().map(|(index, _)| (*index, Type::UNKNOWN)));
        let mut accepted = declare(&inferred.declared, &open);
        for one in wanted.chunks(1) {
            let types = declare(&accepted, one);
            if let Some(prepared) = try_types(client, sql, &types).await? {
                (best, accepted) = (prepared, types);
            }
        }
    }
    Ok(best)
}

/// Refuses a number that the statement would compare as text, where "5" is greater than "10".
pub(super) fn check_order(
    statement: &sql::statement::Statement,
    params: &[Value],
    prepared: &Prepared,
) -> Result<()> {
    let is_number_as_text = |index: &usize| {
        matches!(params[*index], Value::Integer(_) | Value::Real(_) | Value::Decimal(_))
            && prepared.declared[*index] == Type::TEXT.oid()
    };
    if statement.is_trusted() || !(0..params.len()).any(|index| is_number_as_text(&index)) {
        return Ok(());
    }
    let Some(index) = statement.ordered_parameters().into_iter().find(is_number_as_text) else {
        return Ok(());
    };
    Err(HostError::invalid(format!(
        "parameter {} is a number, and would be compared as text: cast the other side, as in \
         (data ->> 'n')::numeric, or pass text",
        index + 1
    ))
    .into())
}

/// Prepares the statement with these types, or returns `None` if the server refuses them. The
/// savepoint keeps a refusal from aborting the transaction.
async fn try_types(client: &mut Client, sql: &str, types: &[Oid]) -> Result<Option<Arc<Prepared>>> {
    client.wire.batch("SAVEPOINT duly_types").await?;
    let (prepared, end) = match client.prepare(sql, types).await {
        Ok(prepared) => (Some(prepared.into()), "RELEASE duly_types"),
        Err(SqlError::Refused(error)) if error.kind != ErrorKind::Transient => {
            (None, "ROLLBACK TO duly_types; RELEASE duly_types")
        }
        Err(error) => return Err(error),
    };
    client.wire.batch(end).await?;
    Ok(prepared)
}
