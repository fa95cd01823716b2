//! Who may do what. Every transport asks here, and nowhere else is access decided.

use gpuledger_schema::{
    Action, Caller, Checked, Code, Command, CommandEntry, Digest, Entry, Event, FabricName, Mode, Name,
    NewToken, Page, Query, Receipt, Refusal, Role, Seq, TenantScope, Time, TokenView,
};
use itertools::Itertools;

use crate::State;
use crate::state::Token;

/// What a caller wants to do.
#[derive(Clone, Copy)]
pub enum Need<'a> {
    Command(&'a Command),
    /// Views and events, of one fabric or of all that the caller may see. A tenant gets only its own.
    Read(Option<&'a FabricName>),
    /// A list of a fabric's servers that a tenant's part must not pass for.
    Fleet(&'a FabricName),
    /// Figures of the whole ledger: metrics, cluster status, verify.
    Monitor,
    /// Tokens, export and backup.
    Administer,
}

pub fn permit(caller: &Caller, need: Need) -> Result<(), Refusal> {
    let fabric = match need {
        Need::Command(command) => Some(&command.fabric),
        Need::Read(fabric) => fabric.or(caller.fabric.as_ref()),
        Need::Fleet(fabric) => Some(fabric),
        Need::Monitor | Need::Administer => None,
    };
    if let Some(own) = caller.fabric.as_ref().filter(|&own| Some(own) != fabric) {
        return Err(Code::Forbidden.because(format!("token {} is confined to fabric {own}", caller.name)));
    }
    let (allowed, may) = match caller.role {
        Role::Admin => (true, ""),
        Role::Operator => (!matches!(need, Need::Administer), "do all but manage tokens, export and back up"),
        Role::Reader => (matches!(need, Need::Read(_) | Need::Fleet(_) | Need::Monitor), "only read"),
        Role::Source => {
            let compares =
                |action: &Action| matches!(action, Action::Sync(sync) if sync.mode == Mode::Compare);
            (
                matches!(need, Need::Command(command) if compares(&command.action)),
                "only sync, in compare mode",
            )
        }
        Role::Tenant => {
            (tenant_may(caller, need), "only allocate, assign, renew, release and read, for its own tenant")
        }
    };
    match allowed {
        true => Ok(()),
        false => Err(Code::Forbidden
            .because(format!("token {} has the role {}: it may {may}", caller.name, caller.role))),
    }
}

fn tenant_may(caller: &Caller, need: Need) -> bool {
    let Some(own) = &caller.tenant else { return false };
    match need {
        Need::Command(Command { action, .. }) => {
            matches!(action, Action::Allocate(_) | Action::Assign(_) | Action::Renew(_) | Action::Release(_))
                && action.tenant() == Some(&own.name)
        }
        Need::Read(_) => true,
        Need::Fleet(_) | Need::Monitor | Need::Administer => false,
    }
}

/// Whether any `sync` is open to the caller, as a transport must know before it takes in a body of that size.
pub fn may_sync(caller: &Caller) -> bool {
    matches!(caller.role, Role::Admin | Role::Operator | Role::Source)
}

/// Whether a recorded command is the caller's own. A later token of the same name may have another scope.
pub fn sent_by(caller: &Caller, entry: &CommandEntry) -> bool {
    let scope = entry.receipt.as_ref().and_then(|receipt| receipt.scope);
    entry.actor == caller.name
        && scope == caller.tenant.as_ref().map(|tenant| tenant.id)
        && permit(caller, Need::Read(Some(&entry.fabric))).is_ok()
}

/// Whether an event may be shown. A tenant sees its own, and none of an earlier namesake's.
pub fn may_see(caller: &Caller, fabric: &FabricName, seq: Seq, event: &Event) -> bool {
    // Findings are the operator's business: their events carry other tenants' allocations.
    let is_finding = matches!(
        event,
        Event::FindingOpened(_)
            | Event::FindingRevised(_)
            | Event::FindingClosed(_)
            | Event::ReclaimRequested(_)
    );
    let is_own = |own: &TenantScope| !is_finding && event.tenant() == Some(&own.name) && seq >= own.id.seq();
    permit(caller, Need::Read(Some(fabric))).is_ok() && caller.tenant.as_ref().is_none_or(is_own)
}

/// What recognises this command when it is sent again. There is none without an id.
pub fn receipt(caller: &Caller, command: &Checked) -> Option<Receipt> {
    Some(Receipt { id: command.id.clone()?, scope: caller.scope(), fingerprint: command.fingerprint() })
}

impl State {
    /// Returns the entry to log, already applied, and a view that lacks the secret, which the domain never sees.
    pub fn create_token(
        &mut self,
        at: Time,
        caller: &Caller,
        new: &NewToken,
        hash: Digest,
    ) -> Result<(Entry, TokenView), Refusal> {
        permit(caller, Need::Administer)?;
        let invalid = |detail: &str| Err(Code::InvalidCommand.because(detail));
        let tenant = match (new.role, &new.fabric, &new.tenant) {
            (Role::Tenant, Some(fabric), Some(name)) => {
                let profile = self.fabric(fabric, caller)?.tenant(name)?.profile();
                profile.map(|profile| TenantScope { name: name.clone(), id: profile.tenant_id })
            }
            (Role::Tenant, ..) => return invalid("tenant: the role tenant needs a fabric and a tenant"),
            (_, _, Some(_)) => return invalid("tenant: only the role tenant is confined to one"),
            (Role::Admin, Some(_), _) => {
                return invalid("fabric: an admin cannot be confined; use the role operator");
            }
            _ => None,
        };
        let name = &new.name;
        if matches!(name.as_str(), "." | "..") {
            return invalid("name: no URL could revoke this token; choose another");
        }
        if Caller::BUILT_IN.iter().any(|actor| actor.name == *name) {
            return Err(Code::AlreadyExists
                .because(format!("{name} is the name of a built-in actor; choose another")));
        }
        if self.has_token(name) {
            return Err(Code::AlreadyExists
                .because(format!("token {name} exists; revoke it, or choose another name")));
        }
        let token = Caller { name: name.clone(), role: new.role, fabric: new.fabric.clone(), tenant };
        let entry = Entry::TokenCreated { actor: caller.name.clone(), token, hash };
        self.apply(at, &entry);
        Ok((entry, self.tokens[&hash].view()))
    }

    /// Returns the entry to log, already applied.
    pub fn revoke_token(&mut self, at: Time, caller: &Caller, name: &Name) -> Result<Entry, Refusal> {
        permit(caller, Need::Administer)?;
        if *name == Caller::FIRST_ADMIN.name {
            let way = "change GPULEDGER_ADMIN_TOKEN or delete admin.token, then restart";
            return Err(Code::Forbidden
                .because(format!("the first admin token is not in the log; to replace it, {way}")));
        }
        if !self.has_token(name) {
            return Err(Code::NotFound.because(format!("there is no token {name}")));
        }
        let entry = Entry::TokenRevoked { actor: caller.name.clone(), name: name.clone() };
        self.apply(at, &entry);
        Ok(entry)
    }

    /// Whose secret has this hash.
    pub fn authenticate(&self, hash: &Digest) -> Option<&Caller> {
        self.tokens.get(hash).map(|token| &token.caller)
    }

    /// In the order of their names.
    pub fn tokens(&self, query: &Query) -> Result<Page<TokenView>, Refusal> {
        let rest =
            self.tokens.values().filter(|token| Some(token.caller.name.as_str()) > query.cursor.as_deref());
        let sorted = rest.sorted_by_key(|token| &token.caller.name);
        self.page(query, sorted, |token| token.caller.name.to_string(), Token::view)
    }

    fn has_token(&self, name: &Name) -> bool {
        self.tokens.values().any(|token| token.caller.name == *name)
    }
}

impl Token {
    fn view(&self) -> TokenView {
        let Caller { name, role, fabric, tenant } = self.caller.clone();
        let tenant = tenant.map(|tenant| tenant.name);
        TokenView { name, role, fabric, tenant, created_at: self.created_at, secret: None }
    }
}
