//! The console's own files.

use crate::Route;

pub(crate) fn routes() -> Vec<Route> {
    Vec::new()
}
