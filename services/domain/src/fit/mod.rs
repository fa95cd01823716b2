//! Finding servers for a shape.
//!
//! The [`index`] orders the fleet and turns down servers by the hundred, by a [`plan`] that is made once for each
//! [`build`] of server. Only the rest are put to the gate and the [`solve`]r, best first, until there are enough.

mod build;
mod cause;
mod index;
mod instance_type;
mod matching;
mod plan;
mod product;
mod room;
mod search;
mod shelf;
mod solve;

use gpuledger_schema::{CandidateView, Code, Page, Plane, Planes, Query, Refusal, Want, bad_cursor};
use itertools::Itertools;

pub(crate) use self::index::Index;
use self::plan::Shape;
use self::search::{Fit, Rank, Search};
use crate::Reader;
use crate::decide::Pick;
use crate::state::{Fabric, Tenant, not_found};

impl Fabric {
    /// What to grant on each of the best servers for a shape. Whole GPUs come with their units on `planes`.
    pub(crate) fn pick(&self, tenant: &Tenant, want: &Want, planes: Planes) -> Result<Vec<Pick>, Refusal> {
        let shape = Shape::new(want)?;
        let mut search = Search::new(self, Some(tenant.ix), &shape, planes);
        let fits = search.best()?;
        if fits.len() < search.server_count() {
            return Err(self.no_fit(want, &search, fits.len()));
        }
        let leaves_out_compute = !planes.contains(Plane::Compute) && planes != self.planes();
        if leaves_out_compute && fits.iter().any(|fit| !fit.holding.amounts.is_empty()) {
            let detail = "planes: amounts are holds on compute; leave out planes, or ask only for gpus";
            return Err(Code::InvalidCommand.because(detail));
        }
        let by_name = fits.into_iter().sorted_by_key(|fit| &fit.server.name);
        Ok(by_name.map(|fit| (fit.server.ix, fit.holding)).collect())
    }

    fn no_fit(&self, want: &Want, search: &Search, found: usize) -> Refusal {
        let mut detail = match (search.server_count(), &want.same_label) {
            _ if self.room.builds().next().is_none() => {
                format!("fabric {} has no servers; a sync of inventory adds them", self.name)
            }
            (1, _) => "the shape fits on no server".to_owned(),
            (count, Some(key)) => format!("the shape fits on no {count} servers with one value of {key}"),
            (count, None) => format!("the shape fits on {found} of the {count} servers asked for"),
        };
        let reasons = search.tally.reasons();
        if let Some(incurable) = self.unknown_resource(want).or_else(|| self.too_many_gpus(want)) {
            detail += &format!("; {incurable}");
        } else if !reasons.is_empty() {
            detail += &format!("; turned down: {}", search.tally.advice().join(", "));
        } else if found > 0 {
            detail += "; there are no others, so lower serverCount";
        }
        Refusal { reasons, ..Code::NoFit.because(detail) }
    }

    /// No release would cure a misspelt name, so the tally's advice would mislead.
    fn unknown_resource(&self, want: &Want) -> Option<String> {
        let mut asked =
            want.resources.keys().chain(want.devices.iter().flat_map(|group| group.resources.keys()));
        let name = asked.find(|&name| !self.resources.contains_key(name))?;
        let known = self.resources.keys().take(256).map(|name| name.as_str());
        Some(not_found(Code::NoFit, "resource", name, known, "a sync of inventory adds one").detail)
    }

    /// Nor would one make room for more GPUs than any server has.
    fn too_many_gpus(&self, want: &Want) -> Option<String> {
        let most = self.room.builds().map(|(_, build)| build.gpus.len()).max().filter(|&most| most > 0)?;
        let each = want.gpus.map(u64::from).filter(|&each| each > most)?;
        let servers = (each * u64::from(want.server_count.unwrap_or(1))).div_ceil(most);
        Some(format!(
            "gpus is for each server, and the largest has {most}: ask for {most} with serverCount {servers}"
        ))
    }
}

impl Reader<'_> {
    /// One item for each server on which the shape fits, best first. `reasons` covers the whole fabric.
    pub fn candidates(&self, want: &Want, query: &Query) -> Result<Page<CandidateView>, Refusal> {
        let after = query.cursor.as_deref().map(|cursor| {
            let (rank, server) = cursor.split_once('/').ok_or_else(bad_cursor)?;
            Ok::<(Rank, _), Refusal>((rank.parse().map_err(|_| bad_cursor())?, server))
        });
        let (after, asker) = (after.transpose()?, self.own.map(|own| own.ix));
        let shape = Shape::new(want)?;
        let mut search = Search::new(self.fabric, asker, &shape, self.fabric.planes());
        let fits = search.all()?.into_iter().filter(|fit| Some((fit.rank, fit.server.name.as_str())) > after);
        let view = |Fit { server, holding, .. }| {
            let mut holds = Vec::new();
            server.write_holds(&holding, &mut holds);
            CandidateView { server: server.name.clone(), holds }
        };
        let page = self.state.page(query, fits, |fit| format!("{}/{}", fit.rank, fit.server.name), view)?;
        Ok(Page { reasons: Some(search.tally.reasons()), ..page })
    }
}

/// Whether one model's name tells nothing that the other does not, as `h100` beside `NVIDIA H100 80GB HBM3`.
pub(crate) fn says_no_more(name: &str, other: &str) -> bool {
    product::Product::parse(name).covers(&product::Product::parse(other))
}
