//! The Fabric API, translated into commands and views.

use crate::Route;

pub(crate) fn routes() -> Vec<Route> {
    Vec::new()
}
