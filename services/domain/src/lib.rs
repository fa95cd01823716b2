//! The rules of gpuledger, free of I/O, clocks and randomness. These are the signatures; bodies follow.
#![allow(unused_variables, clippy::todo)]

use gpuledger_schema::*;

/// The one state type. Cloning is O(1) and shares structure, so slow readers clone and let go of the lock.
#[derive(Clone, Default, PartialEq, bincode::Encode, bincode::Decode)]
pub struct State;

/// What came of a command.
pub struct Executed {
    /// What to log, already applied. None for dry runs, bad requests, and no-ops without an id.
    pub entry: Option<Entry>,
    pub answer: Answer,
}

/// What a caller wants to do.
pub enum Need<'a> {
    Command(&'a Command),
    /// Views and events, of one fabric or of those that the caller may see. Tenants get only their own.
    Read(Option<&'a FabricName>),
    /// Figures of the whole ledger: metrics, cluster status, verify.
    Monitor,
    /// Tokens, export and backup.
    Administer,
}

/// The one place where access is decided.
pub fn permit(caller: &Caller, need: Need) -> Result<(), Refusal> {
    todo!()
}
/// Whether an event of this fabric may be shown to the caller.
pub fn may_see(caller: &Caller, fabric: &FabricName, seq: Seq, event: &Event) -> bool {
    todo!()
}
/// What recognises this command when it is sent again; None without an id.
pub fn receipt(caller: &Caller, command: &Checked) -> Option<Receipt> {
    todo!()
}

impl State {
    /// Changes whenever the encoding of a snapshot does.
    pub const SNAPSHOT_VERSION: u32 = 1;
    pub fn seq(&self) -> Seq {
        todo!()
    }
    /// The time of the last entry.
    pub fn time(&self) -> Time {
        todo!()
    }
    pub fn ledger(&self) -> LedgerId {
        todo!()
    }
    pub fn epoch(&self) -> Epoch {
        todo!()
    }
    pub fn epoch_at(&self, seq: Seq) -> Epoch {
        todo!()
    }
    /// Refuses a position that a restore discarded, as `OUTDATED`.
    pub fn check_position(&self, epoch: Epoch, seq: Seq) -> Result<(), Refusal> {
        todo!()
    }
    /// The node of the latest `TookOver`.
    pub fn leader(&self) -> Option<&Name> {
        todo!()
    }
    /// Replays one entry. It cannot refuse.
    pub fn apply(&mut self, at: Time, entry: &Entry) {
        todo!()
    }
    /// Checks access, decides a command whose id is new, and applies it.
    pub fn execute(&mut self, at: Time, caller: &Caller, command: &Checked) -> Executed {
        todo!()
    }
    /// Checks access and answers a command whose id was first recorded as `first`, after which the log stood
    /// at `seq`. Another fingerprint is `ID_REUSED`.
    pub fn answer_again(
        &self,
        now: Time,
        caller: &Caller,
        command: &Checked,
        first: &CommandEntry,
        seq: Seq,
    ) -> Answer {
        todo!()
    }
    /// When `run_timers` next has work. Sources are not blamed for silence before `up_since`.
    pub fn due(&self, up_since: Time) -> Option<Time> {
        todo!()
    }
    /// Expires leases and opens timed findings that are due at `at`; the entries are already applied.
    pub fn run_timers(&mut self, at: Time, up_since: Time) -> Vec<Entry> {
        todo!()
    }
    /// The entry is already applied; the view lacks the secret, which the domain never sees.
    pub fn create_token(
        &mut self,
        at: Time,
        caller: &Caller,
        token: &NewToken,
        hash: Digest,
    ) -> Result<(Entry, TokenView), Refusal> {
        todo!()
    }
    pub fn revoke_token(&mut self, at: Time, caller: &Caller, name: &Name) -> Result<Entry, Refusal> {
        todo!()
    }
    pub fn authenticate(&self, hash: &Digest) -> Option<&Caller> {
        todo!()
    }
    pub fn tokens(&self) -> Vec<TokenView> {
        todo!()
    }
    pub fn fabrics(&self, now: Time, caller: &Caller, query: &Query) -> Result<Page<FabricView>, Refusal> {
        todo!()
    }
    /// Checks access, and gives the views of one fabric as this caller may see them.
    pub fn read<'a>(
        &'a self,
        now: Time,
        caller: &'a Caller,
        fabric: &FabricName,
    ) -> Result<Reader<'a>, Refusal> {
        todo!()
    }
}

pub struct Reader<'a>(std::marker::PhantomData<&'a ()>);

impl Reader<'_> {
    pub fn fabric(&self) -> FabricView {
        todo!()
    }
    pub fn tenants(&self, query: &Query) -> Result<Page<TenantView>, Refusal> {
        todo!()
    }
    pub fn tenant(&self, name: &str) -> Result<TenantView, Refusal> {
        todo!()
    }
    pub fn servers(&self, query: &Query) -> Result<Page<ServerView>, Refusal> {
        todo!()
    }
    pub fn server(&self, name: &str) -> Result<ServerView, Refusal> {
        todo!()
    }
    pub fn devices(&self, query: &Query) -> Result<Page<DeviceView>, Refusal> {
        todo!()
    }
    pub fn ports(&self, query: &Query) -> Result<Page<PortView>, Refusal> {
        todo!()
    }
    pub fn allocations(&self, query: &Query) -> Result<Page<AllocationView>, Refusal> {
        todo!()
    }
    /// A current one. Ended ones are read from the log, at `id.seq()`.
    pub fn allocation(&self, id: AllocationId) -> Option<AllocationView> {
        todo!()
    }
    pub fn findings(&self, query: &Query) -> Result<Page<FindingView>, Refusal> {
        todo!()
    }
    /// An open one.
    pub fn finding(&self, id: FindingId) -> Result<FindingView, Refusal> {
        todo!()
    }
    pub fn sources(&self, query: &Query) -> Result<Page<SourceView>, Refusal> {
        todo!()
    }
    pub fn instance_types(&self, query: &Query) -> Result<Page<InstanceTypeView>, Refusal> {
        todo!()
    }
    pub fn candidates(&self, want: &Want, query: &Query) -> Result<Page<CandidateView>, Refusal> {
        todo!()
    }
}
