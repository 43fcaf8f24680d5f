//! Writes types and signatures as Rust does, without the names of parameters.

use rustdoc_types::{
    AssocItemConstraintKind, Function, FunctionSignature, GenericArg, GenericArgs, GenericBound,
    GenericParamDef, GenericParamDefKind, Generics, Path, Term, TraitBoundModifier, Type,
    WherePredicate,
};

use super::names::Names;

#[derive(Clone, Copy)]
pub struct Writer<'a> {
    pub names: &'a Names<'a>,
    /// What `Self` stands for.
    pub own_type: Option<&'a Type>,
}

pub fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

/// `text` between `before` and `after`, or nothing if it is empty.
pub fn wrapped(before: &str, text: &str, after: &str) -> String {
    if text.is_empty() { String::new() } else { format!("{before}{text}{after}") }
}

impl Writer<'_> {
    pub fn ty(self, ty: &Type) -> String {
        match ty {
            Type::ResolvedPath(path) => self.path(path),
            Type::Generic(name) => match self.own_type.filter(|_| name == "Self") {
                Some(own_type) => self.ty(own_type),
                None => name.clone(),
            },
            Type::Primitive(name) => name.clone(),
            Type::Tuple(types) => format!("({})", list(types.iter().map(|ty| self.ty(ty)))),
            Type::Slice(ty) => format!("[{}]", self.ty(ty)),
            Type::Array { type_, len } => format!("[{}; {len}]", self.ty(type_)),
            Type::ImplTrait(bounds) => format!("impl {}", self.bounds(bounds)),
            Type::DynTrait(object) => {
                let traits = object.traits.iter().map(|bound| self.path(&bound.trait_));
                format!(
                    "dyn {}",
                    traits.chain(object.lifetime.clone()).collect::<Vec<_>>().join(" + ")
                )
            }
            Type::FunctionPointer(pointer) => format!("fn{}", self.signature(&pointer.sig)),
            Type::RawPointer { is_mutable, type_ } => {
                format!("*{} {}", if *is_mutable { "mut" } else { "const" }, self.ty(type_))
            }
            Type::BorrowedRef { lifetime, is_mutable, type_ } => {
                let lifetime = wrapped("", lifetime.as_deref().unwrap_or_default(), " ");
                format!("&{lifetime}{}{}", if *is_mutable { "mut " } else { "" }, self.ty(type_))
            }
            Type::QualifiedPath { name, args, self_type, .. } => {
                format!("<{}>::{name}{}", self.ty(self_type), self.arguments(args.as_deref()))
            }
            Type::Infer | Type::Pat { .. } => "_".into(),
        }
    }

    pub fn path(self, path: &Path) -> String {
        self.names.of_item(path.id) + &self.arguments(path.args.as_deref())
    }

    fn arguments(self, arguments: Option<&GenericArgs>) -> String {
        match arguments {
            Some(GenericArgs::AngleBracketed { args, constraints }) => {
                let arguments = args.iter().map(|argument| match argument {
                    GenericArg::Lifetime(name) => name.clone(),
                    GenericArg::Type(ty) => self.ty(ty),
                    GenericArg::Const(constant) => constant.expr.clone(),
                    GenericArg::Infer => "_".into(),
                });
                let constraints = constraints.iter().map(|constraint| {
                    let binding = match &constraint.binding {
                        AssocItemConstraintKind::Equality(term) => self.term(term),
                        AssocItemConstraintKind::Constraint(bounds) => self.bounds(bounds),
                    };
                    format!("{} = {binding}", constraint.name)
                });
                wrapped("<", &list(arguments.chain(constraints)), ">")
            }
            Some(GenericArgs::Parenthesized { inputs, output }) => self.call(inputs, output),
            Some(GenericArgs::ReturnTypeNotation) | None => String::new(),
        }
    }

    fn term(self, term: &Term) -> String {
        match term {
            Term::Type(ty) => self.ty(ty),
            Term::Constant(constant) => constant.expr.clone(),
        }
    }

    pub fn bounds(self, bounds: &[GenericBound]) -> String {
        let bound = |bound: &GenericBound| match bound {
            GenericBound::TraitBound { trait_, modifier: TraitBoundModifier::Maybe, .. } => {
                format!("?{}", self.path(trait_))
            }
            GenericBound::TraitBound { trait_, .. } => self.path(trait_),
            GenericBound::Outlives(lifetime) => lifetime.clone(),
            GenericBound::Use(captured) => {
                format!("use<{}>", list(captured.iter().map(|_| "_".into())))
            }
        };
        let mut bounds: Vec<_> = bounds.iter().map(bound).collect();
        bounds.sort();
        bounds.join(" + ")
    }

    /// The parameters, and then the `where` clause's predicates, in one pair of brackets.
    pub fn generics(self, generics: &Generics) -> String {
        let parameter = |GenericParamDef { name, kind }: &GenericParamDef| {
            let bounds = match kind {
                GenericParamDefKind::Type { is_synthetic: true, .. } => return None,
                GenericParamDefKind::Type { bounds, default, .. } => {
                    let default = default.as_ref().map(|ty| self.ty(ty)).unwrap_or_default();
                    self.bounds(bounds) + &wrapped(" = ", &default, "")
                }
                GenericParamDefKind::Lifetime { outlives } => outlives.join(" + "),
                GenericParamDefKind::Const { type_, .. } => self.ty(type_),
            };
            Some(format!("{name}{}", wrapped(": ", &bounds, "")))
        };
        let predicates = generics.where_predicates.iter().map(|predicate| match predicate {
            WherePredicate::BoundPredicate { type_, bounds, .. } => {
                format!("{}: {}", self.ty(type_), self.bounds(bounds))
            }
            WherePredicate::LifetimePredicate { lifetime, outlives } => {
                format!("{lifetime}: {}", outlives.join(" + "))
            }
            WherePredicate::EqPredicate { lhs, rhs } => {
                format!("{} = {}", self.ty(lhs), self.term(rhs))
            }
        });
        wrapped("<", &list(generics.params.iter().filter_map(parameter).chain(predicates)), ">")
    }

    pub fn function(self, Function { sig, generics, header, .. }: &Function) -> String {
        let asynchronous = if header.is_async { "async " } else { "" };
        let unchecked = if header.is_unsafe { "unsafe " } else { "" };
        format!("{asynchronous}{unchecked}fn{}{}", self.generics(generics), self.signature(sig))
    }

    fn signature(self, signature: &FunctionSignature) -> String {
        self.call(signature.inputs.iter().map(|(_, ty)| ty), &signature.output)
    }

    fn call<'t>(self, inputs: impl IntoIterator<Item = &'t Type>, output: &Option<Type>) -> String {
        let output = output.as_ref().map(|ty| self.ty(ty)).unwrap_or_default();
        let inputs = list(inputs.into_iter().map(|ty| self.ty(ty)));
        format!("({inputs}){}", wrapped(" -> ", &output, ""))
    }
}
