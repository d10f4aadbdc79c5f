"""The errors here are as gcc 12, clang 22, GNU ld, lld and llvm-tblgen print them."""

import pytest

from syncer.pick.diagnostics import Diagnostic, read_diagnostics
from syncer.pick.suppliers import declarations


@pytest.mark.parametrize(
    ("message", "scope"),
    [
        ("\u2018foo\u2019 was not declared in this scope; did you mean \u2018for\u2019?", ""),
        ("'foo' undeclared (first use in this function)", ""),
        ("'foo' in namespace 'ns' does not name a type", "ns"),
        ("'foo' is not a member of 'ns::S'", "S"),
        ("'const S' {aka 'const struct T'} has no member named 'foo'", "S"),
        ("class 'S' does not have any field named 'foo'", "S"),
        ("'void S::foo(long int)' marked 'override', but does not override", "S"),
        ("no declaration matches 'std::pair<int, int> ns::S<T>::foo(a::b) const'", "S"),
        ("no matching function for call to 'ns::S::foo(int, int)'", "S"),
        ("too few arguments to function 'int foo(int)'", ""),
        ("implicit declaration of function 'foo' [-Werror=implicit-function-declaration]", ""),
        ("use of undeclared identifier 'foo'", ""),
        ("no member named 'foo' in namespace 'llvm::AMDGPU'", "AMDGPU"),
        ("no template named 'foo'", ""),
        ("unknown type name 'foo'", ""),
        ("out-of-line definition of 'foo' does not match any declaration in 'ns::S'", ""),
        ("no matching constructor for initialization of 'ns::foo'", "ns"),
        ("Couldn't find multiclass 'foo'", ""),
        ("Variable not defined: 'foo'", ""),
        ("Value 'foo' unknown!", ""),
    ],
)
def test_a_missing_name(message, scope):
    log = f"[1/9] Building\n\x1b[1m../a b/c.cpp:3:25: \x1b[0;1;31merror: \x1b[0m{message}\n"

    assert read_diagnostics(log) == [Diagnostic("name", "foo", scope, "../a b/c.cpp", 3)]


@pytest.mark.parametrize(
    ("log", "kind", "name"),
    [
        ("i.c:1:10: fatal error: a/b.h: No such file or directory", "file", "a/b.h"),
        ("i.c:1:10: fatal error: 'a/b.h' file not found", "file", "a/b.h"),
        ("t.td:1:9: error: could not find include file 'x/y.td'", "file", "x/y.td"),
        ("CMake Error at x.cmake:5 (f):\n  Cannot find source file:\n\n    A.cpp", "file", "A.cpp"),
        ("ninja: error: 'a.c', needed by 'a.o', missing and no known rule", "file", "a.c"),
        (
            "/usr/bin/ld: l.cpp:(.text+0x19): undefined reference to `int n::f<int>(int)'",
            "symbol",
            "f",
        ),
        ("/src/l.cpp:12: undefined reference to `n::f[abi:cxx11]()'", "symbol", "f"),
        (
            "ld.lld: error: undefined symbol: vtable for n::V\n>>> referenced by l.cpp",
            "symbol",
            "V",
        ),
        ("a.cpp:5:12: error: expected class name", "other", ""),
    ],
)
def test_other_errors(log, kind, name):
    assert [(found.kind, found.name) for found in read_diagnostics(log)] == [(kind, name)]


def test_notes_and_includes_name_the_files_to_read_first():
    log = (
        "In file included from main.cpp:1:\n"
        "a.h:2:3: warning: 'x' was not declared by anyone\n"
        "a.h:4:5: error: no matching function for call to 'f'\n"
        "b.h:6:7: note: candidate function not viable\n"
    )

    assert [found.related for found in read_diagnostics(log)] == [("main.cpp", "b.h")]


@pytest.mark.parametrize(
    ("path", "name", "text", "declares"),
    [
        ("a.h", "foo", "static inline std::optional<int> foo(int a,\n  int b) const;", True),
        ("a.h", "foo", "class LLVM_ABI foo : public bar {", True),
        ("a.h", "foo", "#  define foo(x) x", True),
        ("a.h", "foo", "enum Kind { bar, foo };", True),
        ("a.h", "foo", "  foo = 3,", True),
        ("a.cpp", "foo", "const Value *Class::foo() {", True),
        ("a.h", "foo", "API const char *(foo) (State *s,\n  int n);", True),
        ("a.h", "foo", "  void (*foo)(int);", True),
        ("a.h", "foo", "  return (*foo)(1);", False),
        ("a.cpp", "foo", "  foo(1);", False),
        ("a.h", "foo", "  return foo(1);", False),
        ("a.h", "foo", "  int x = foo(1) + bar(foo);", False),
        ("a.h", "foo", "// int foo();\nint foobar(); int barfoo();", False),
        ("a.td", "amdgcn_foo", "def int_amdgcn_foo : Intrinsic<[]>;", True),
        ("a.td", "V_FOO_e64_gfx12", 'defm V_FOO : VOP3Inst<"v_foo">;', True),
        ("a.td", "FooOp", 'def Arith_FooOp : Op<"foo">;', True),
        ("a.td", "getTileSizeAttr", "  I64Attr:$tile_size,", True),
        ("a.td", "hasFoo", 'def FeatureFoo : SubtargetFeature<"foo">;', True),
        ("a.td", "FooOp", "def BarFooOp;", False),
    ],
)
def test_what_declares_a_name(path, name, text, declares):
    assert bool(declarations(text, name, path)) == declares
