import pytest

from iodc_spark.codegen.frontend.c.declarators import parse_declaration


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("static double store[2], *const work = store;", "store:variable work:const"),
        ("const char *p, *const q[2] = {0, 0}, r;", "p:variable q:const r:const"),
        ("const volatile int a;", "a:variable"),
        ("word (*const f)(int), (*g(void))[3], (h)(int);", "f:const g:function h:function"),
        ("struct s { const int k; } const a, *b;", "a:const b:variable"),
        ("static count, get(void);", "count:variable get:function"),
        ("__typeof__(const int *) a, (b)[2];", "a:variable b:variable"),
        ("enum e { A, B };", ""),
    ],
)
def test_declarators_are_classified(text, expected):
    def format_declarator(declarator):
        category = "const" if declarator.is_read_only else "variable"
        return f"{declarator.name}:{'function' if declarator.is_function else category}"

    assert list(map(format_declarator, parse_declaration(text).declarators)) == expected.split()
