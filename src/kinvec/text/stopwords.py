"""The default English and Chinese stop words for catalog text."""

_ENGLISH_STOPWORDS = """
a about after all also am an and any are as at be because been before being between both but by
can could did do does during each for from had has have having he her here him his how i if in
into is it it's its just me more most much must my no nor not of off on once only or other our
ours out over own same shall she should so some such than that the their them then there these
they this those through to too until up upon us very was we we're were what when where whether
which while who whom why will with within would you you'll you're your yours
"""
_CHINESE_STOPWORDS = """
的 地 得 了 着 过 是 在 和 与 及 或 而 并 且 但 却 也 都 就 又 还 把 被 让 给 对 从
向 于 以 为 之 其 所 这 那 此 该 我 你 他 她 它 们 我们 你们 他们 她们 它们 自己 一 个
一个 一些 这个 那个 这些 那些 有 不 很 会 将 要 吗 呢 吧 啊 因为 所以 但是 然而 而且 以及
或者 如果 虽然 于是 可以 已经 就是 什么 没有 等
"""

STOPWORDS = frozenset((_ENGLISH_STOPWORDS + _CHINESE_STOPWORDS).split())
