//! Finding servers for a shape.
#![allow(unused_variables, clippy::todo)]

use gpuledger_schema::{CandidateView, InstanceTypeView, Page, Planes, Query, Refusal, Want};

use crate::Reader;
use crate::decide::Pick;
use crate::state::{Fabric, Server, Tenant};

#[derive(Clone, Default, PartialEq, bincode::Encode, bincode::Decode)]
pub(crate) struct Index(());

impl Index {
    pub(crate) fn hardware_changed(&mut self, server: &Server) {}
    pub(crate) fn holds_changed(&mut self, server: &Server) {}
}

impl Fabric {
    pub(crate) fn pick(&self, tenant: &Tenant, want: &Want, planes: Planes) -> Result<Vec<Pick>, Refusal> {
        Err(gpuledger_schema::Code::NoFit.because("allocation by shape is not built yet"))
    }
}

impl Reader<'_> {
    pub fn instance_types(&self, query: &Query) -> Result<Page<InstanceTypeView>, Refusal> {
        Err(gpuledger_schema::Code::NotFound.because("instance types are not built yet"))
    }

    pub fn candidates(&self, want: &Want, query: &Query) -> Result<Page<CandidateView>, Refusal> {
        Err(gpuledger_schema::Code::NotFound.because("candidates are not built yet"))
    }
}
