def transpose(a):
    return a.T
