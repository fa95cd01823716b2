//! The routes of the ledger's own API.

mod commands;
mod events;
mod health;
mod metrics;
mod tokens;
pub(crate) mod views;

use crate::Route;

pub(crate) const COMMANDS: &str = "/v1/commands";
pub(crate) const HEALTH: &str = "/healthz";

pub(crate) fn routes() -> impl Iterator<Item = Route> {
    [
        commands::routes(),
        views::routes(),
        events::routes(),
        tokens::routes(),
        health::routes(),
        metrics::routes(),
    ]
    .into_iter()
    .flatten()
}
