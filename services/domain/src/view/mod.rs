//! The views, each as its caller may see it.

mod findings;
mod fleet;
mod tenants;

use std::ops::Bound;
use std::str::FromStr;

use gpuledger_schema::{
    Caller, Code, FabricName, FabricView, Page, Query, Refusal, TenantName, Time, bad_cursor,
};
use itertools::Itertools;

use crate::state::{Fabric, Tenant, TenantIx};
use crate::{Need, State, permit};

/// The views of one fabric. A tenant's token sees only its own holds, and nobody else's name.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub(crate) state: &'a State,
    pub(crate) fabric: &'a Fabric,
    now: Time,
    /// The tenant to which the caller is confined.
    pub(crate) own: Option<&'a Tenant>,
    /// The same fabric as it is now, if this is its past.
    present: Option<&'a Fabric>,
}

impl State {
    /// Checks access, and opens the views of one fabric.
    pub fn read<'a>(
        &'a self,
        now: Time,
        caller: &'a Caller,
        fabric: &FabricName,
    ) -> Result<Reader<'a>, Refusal> {
        permit(caller, Need::Read(Some(fabric)))?;
        let fabric = self.fabric(fabric, caller)?;
        // In a past state its name may be missing, or an earlier tenant's.
        let own = caller.tenant.as_ref().map(|scope| {
            let own = fabric
                .tenants
                .find(&scope.name)
                .filter(|own| own.profile().is_some_and(|profile| profile.tenant_id == scope.id));
            own.ok_or_else(|| not_then(&scope.name))
        });
        Ok(Reader { state: self, fabric, now, own: own.transpose()?, present: None })
    }

    /// The same for a past state, with what the present knows in hindsight.
    pub fn read_past<'a>(
        &'a self,
        then: Time,
        caller: &'a Caller,
        fabric: &FabricName,
        present: &'a State,
    ) -> Result<Reader<'a>, Refusal> {
        permit(caller, Need::Read(Some(fabric)))?;
        let present = present.fabric(fabric, caller)?;
        if !self.fabrics.contains_key(fabric) {
            let detail = format!(
                "fabric {fabric} did not exist at that moment; it was created at {}",
                present.created_at
            );
            return Err(Code::FabricNotFound.because(detail));
        }
        Ok(Reader { present: Some(present), ..self.read(then, caller, fabric)? })
    }

    pub fn fabrics(&self, now: Time, caller: &Caller, query: &Query) -> Result<Page<FabricView>, Refusal> {
        permit(caller, Need::Read(None))?;
        let after = self
            .fabrics
            .keys()
            .filter(|name| query.cursor.as_deref().is_none_or(|cursor| name.as_str() > cursor));
        let readers = after.filter_map(|name| self.read(now, caller, name).ok());
        self.page(query, readers, |reader| reader.fabric.name.to_string(), |reader| reader.fabric())
    }

    /// One page of items that already begin after the query's cursor.
    pub(crate) fn page<T, V>(
        &self,
        query: &Query,
        mut items: impl Iterator<Item = T>,
        cursor: impl Fn(&T) -> String,
        view: impl FnMut(T) -> V,
    ) -> Result<Page<V>, Refusal> {
        let page = items.by_ref().take(query.page_size()?).collect_vec();
        let next = page.last().filter(|_| items.next().is_some()).map(cursor);
        Ok(Page {
            items: page.into_iter().map(view).collect(),
            next,
            seq: self.seq,
            epoch: self.epoch(),
            reasons: None,
        })
    }
}

impl<'a> Reader<'a> {
    /// The tenant whose items a list is to show: the one asked for, or the caller's own.
    fn tenant_filter(&self, asked: Option<&TenantName>) -> Result<Option<&'a Tenant>, Refusal> {
        asked.map_or(Ok(self.own), |name| self.tenant_row(name).map(Some))
    }

    /// Also one that is deleted, or that only a source knows.
    pub(crate) fn tenant_row(&self, name: &str) -> Result<&'a Tenant, Refusal> {
        match self.own {
            Some(own) if *own.name == *name => Ok(own),
            Some(own) => Err(Code::Forbidden.because(format!("this token sees only tenant {}", own.name))),
            None => self.fabric.tenants.find(name).map_or_else(|| self.live_tenant(name), Ok),
        }
    }

    fn live_tenant(&self, name: &str) -> Result<&'a Tenant, Refusal> {
        self.fabric.tenant(name).map_err(|unknown| match self.present {
            Some(present) if present.tenants.find(name).is_some() => not_then(name),
            _ => unknown,
        })
    }

    fn may_see(&self, tenant: TenantIx) -> bool {
        self.own.is_none_or(|own| own.ix == tenant)
    }

    fn name_of(&self, tenant: TenantIx) -> Option<TenantName> {
        self.may_see(tenant).then(|| self.fabric.tenants[tenant].name.clone())
    }
}

fn not_then(tenant: &str) -> Refusal {
    Code::TenantNotFound.because(format!("tenant {tenant} did not exist at that moment"))
}

/// Where a list by name goes on.
fn after(query: &Query) -> Bound<&str> {
    query.cursor.as_deref().map_or(Bound::Unbounded, Bound::Excluded)
}

pub(crate) fn parse_cursor<T: FromStr>(cursor: Option<&str>) -> Result<Option<T>, Refusal> {
    cursor.map(str::parse).transpose().map_err(|_| bad_cursor())
}

fn parse_state<T: FromStr + std::fmt::Display + strum::VariantArray>(
    query: &Query,
) -> Result<Option<T>, Refusal> {
    let unknown = |text| {
        Code::InvalidQuery.because(format!("state: {text:?} is not one of {}", T::VARIANTS.iter().join(", ")))
    };
    query.state.as_deref().map(|text| text.parse().map_err(|_| unknown(text))).transpose()
}
